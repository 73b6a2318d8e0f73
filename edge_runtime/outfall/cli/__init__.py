"""The `outfall` command. Only the called command's module is loaded, which keeps the service small.

A command's module has `add_arguments(parser)` and `run(arguments)`, which may return an exit status. In a module
that holds several commands, they are `add_NAME_arguments` and `run_NAME`.
"""

import argparse
import sys
from collections.abc import Callable
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType
from typing import NoReturn

from outfall import __version__
from outfall.errors import OutfallError, suggest

DEVICE_COMMANDS = {
    "run": "Run the service",
    "status": "Show a device's health and models, or a fleet's",
    "watch": "Follow alerts and predictions",
    "console": "Serve the operators' page, for a site or a fleet",
    "notify": "Tell people of alarms, by e-mail, SMS or chat",
    "alerts": "List past and present alerts",
    "lab": "Enter, correct or withdraw lab results",
    "ack": "Acknowledge alerts, and judge events",
    "shelve": "Silence an alert for a while, or take it out of service",
    "maintain": "Leave a sensor unused while it is worked on",
    "install": "Take in a signed update file, such as from a USB stick",
    "doctor": "Check an installation, and listen to its tags",
}
WORKSTATION_COMMANDS = {
    "demo": "Run the whole loop on a simulated plant",
    "init": "Draft a site file from an export, or from the broker",
    "tidy": "Write the history as it was understood",
    "train": "Fit, export and verify a site's models",
    "backtest": "Show what the device would have said",
    "replay": "Publish a history for `run --replay`",
    "pull": "Fetch the device's record, or its settings",
    "report": "Write the month's report, from the device's record",
    "retrain": "Train a challenger, and compare it with the running model",
    "keygen": "Make a key for signing updates",
    "flash": "Sign a model or settings, and send them to the device",
    "promote": "Switch to the shadow model",
    "rollback": "Undo the last flash",
    "study": "Compare learners on a table of experiments",
    "predict": "Predict new rows from a study",
    "optimize": "Propose settings from a study",
}
_SHARED_MODULES = {
    **dict.fromkeys(["status", "watch"], "monitoring"),
    **dict.fromkeys(["ack", "shelve", "maintain", "lab", "install"], "actions"),
    **dict.fromkeys(["keygen", "promote", "rollback"], "orders"),
    **dict.fromkeys(["predict", "optimize"], "study"),
}
_MISPLACED: dict[type[OSError], str] = {
    FileExistsError: "it is a file, where a folder is needed",  # as making a folder reports it
    IsADirectoryError: "it is a folder, where a file is needed",
}


def main() -> NoReturn:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, TextIOWrapper):  # Windows gives a file or pipe a code page, which lacks most characters
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        sys.exit(dispatch(sys.argv[1:]))
    except OutfallError as error:
        sys.exit(f"outfall: {error}")
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        path, reason = error.filename2 or error.filename, _MISPLACED.get(type(error), error.strerror)
        sys.exit(f"outfall: {path}: {reason}" if path else f"outfall: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def dispatch(words: list[str]) -> int:
    name = words[0] if words else "--help"
    if name in ("-h", "--help", "--version"):
        print(f"outfall {__version__}" if name == "--version" else _overview())
        return 0
    run, parser = load_command(name)
    return run(parser.parse_intermixed_args(words[1:])) or 0


def load_command(name: str) -> tuple[Callable[[argparse.Namespace], int | None], argparse.ArgumentParser]:
    summaries = DEVICE_COMMANDS | WORKSTATION_COMMANDS
    if name not in summaries:
        raise OutfallError(f"there is no command {name!r}; {suggest(name, summaries)}")
    module, infix = (_SHARED_MODULES[name], f"_{name}") if name in _SHARED_MODULES else (name, "")
    if name in DEVICE_COMMANDS:
        command = import_module(f"outfall.cli.{module}")
    else:
        command = import_workstation(f"cli.{module}", f"`outfall {name}`")
    parser = argparse.ArgumentParser(prog=f"outfall {name}", description=f"{summaries[name]}.")
    getattr(command, f"add{infix}_arguments")(parser)
    return getattr(command, f"run{infix}"), parser


def import_workstation(module: str, purpose: str) -> ModuleType:
    try:
        return import_module(f"outfall_training.{module}")
    except ModuleNotFoundError as error:
        raise OutfallError(
            f"{purpose} needs the extra outfall[train] ({error.name} is missing); "
            'on a workstation, run pip install ".[train]" in Outfall\'s folder'
        ) from None


def show(line: str) -> None:
    """Prints text that came over the network, which must not steer the terminal."""
    print("".join(character if character.isprintable() else "?" for character in line), flush=True)


def show_json(value: object) -> None:
    """One line, in ASCII: escapes keep every character, and none of them can steer the terminal."""
    import json

    import msgspec

    print(json.dumps(msgspec.json.decode(msgspec.json.encode(value))), flush=True)


def _overview() -> str:
    lines = ["usage: outfall COMMAND [--help] ..."]
    for title, commands in ("Device", DEVICE_COMMANDS), ("Workstation (outfall[train])", WORKSTATION_COMMANDS):
        lines += ["", title, *(f"  {name:10}{summary}" for name, summary in commands.items())]
    return "\n".join(lines)
