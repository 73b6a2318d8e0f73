"""`outfall tidy`: the history as it was understood, with a row for each step."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli.arguments import add_history, add_output, add_site
from outfall.errors import OutfallError
from outfall.site import load_site
from outfall_training.outputs import check_file
from outfall_training.scans import step_means
from outfall_training.tables import counted, write_csv
from outfall_training.terminal import console, load_history


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_history(parser)
    add_output(parser, "FILE")


def run(arguments: Namespace) -> None:
    output: Path = arguments.output
    check_file(output, arguments.site, *arguments.history)
    site = load_site(arguments.site)
    if "time" in site.tags:
        raise OutfallError("a tag named 'time' would share its column with the time; rename it")
    history = load_history(site, arguments.history, brief=False)
    block = step_means(site, history)
    times = block.times
    write_csv(output, {"time": times, **dict(zip(site.tags, block.values.T, strict=True))}, times=["time"])
    console.print(f"Wrote {counted(len(block), 'step')} of {site.step} to {output}")
