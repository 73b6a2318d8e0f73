"""`outfall demo`."""

import signal
import sys
import webbrowser
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall_training.demo.audience import Audience
from outfall_training.demo.rehearsal import FIRST_DAY, open_rehearsal
from outfall_training.demo.screen import Screen
from outfall_training.demo.story import Story


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--console", action="store_true", help="also open the console in a browser")
    parser.add_argument("--speed", type=float, default=1, help="of the replay: 0.5 is half as fast (default: 1)")


def run(arguments: Namespace) -> None:
    if not arguments.speed > 0:
        raise OutfallError("--speed must be above 0")
    for number in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():  # so that these clean up, as Ctrl-C does
        signal.signal(signal.Signals[number], lambda received, _: sys.exit(128 + received))
    screen = Screen()
    screen.say("Outfall, on a simulated wastewater plant. The broker, the service and the commands are real.")
    screen.act("1. Training", "Twelve weeks of sensor readings and daily lab results become one bundle of ONNX models.")
    with ExitStack() as stack:
        rehearsal = stack.enter_context(open_rehearsal(screen))
        rehearsal.run(f"train site.toml past.csv --until {FIRST_DAY} -o first.outfall")
        rehearsal.run("keygen -o key")
        rehearsal.trust("key")
        audience = Audience(stack.enter_context(Session(rehearsal.site, replay=True)), screen)
        stack.enter_context(rehearsal.serving("run site.toml --model first.outfall --state state --replay"))
        story = Story(rehearsal, audience, screen, arguments.speed)
        screen.outcome(f"The service is online, with model {audience.expect('the service', audience.model)}.")
        if arguments.console:
            from outfall_training.console import serve_console  # late, as Flask takes a while to load

            address = stack.enter_context(serve_console([rehearsal.site], port=0, replay=True))
            screen.outcome(f"The console is at {address}")
            webbrowser.open(address)
        story.tell()
        if arguments.console and sys.stdin.isatty():
            screen.say("The console stays open until you press Enter.")
            sys.stdin.readline()
