"""`outfall demo`."""

import signal
import sys
import webbrowser
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from outfall.errors import OutfallError
from outfall_training.demo.printer import Printer
from outfall_training.demo.scenario import open_demo


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--console", action="store_true", help="also open the console in a browser")
    parser.add_argument("--speed", type=float, default=1, help="of the replay: 0.5 is half as fast (default: 1)")


def run(arguments: Namespace) -> None:
    if not arguments.speed > 0:
        raise OutfallError("--speed must be above 0")
    for number in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():  # so that these clean up, as Ctrl-C does
        signal.signal(signal.Signals[number], lambda received, _: sys.exit(128 + received))
    printer = Printer()
    with open_demo(printer, arguments.speed) as scenario, ExitStack() as stack:
        if arguments.console:
            from outfall.console import serve_console  # late, as Flask takes a while to load

            address = stack.enter_context(serve_console([scenario.workspace.site], port=0, replay=True))
            printer.outcome(f"The console is at {address}")
            webbrowser.open(f"{address}#now?span=week")
        scenario.play()
        if arguments.console and sys.stdin.isatty():
            printer.say(
                "In the console, open Past and choose the spill of 1 February to see its story. To judge it, or to "
                "enter a lab result, sign in with any name. The console stays open until you press Enter."
            )
            sys.stdin.readline()
