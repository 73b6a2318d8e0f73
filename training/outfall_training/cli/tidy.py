"""`outfall tidy`: the history as it was understood, with a row for each step."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from outfall.cli.arguments import add_history, add_output, add_site
from outfall.errors import OutfallError
from outfall.site import Site, Tag, load_site
from outfall_training.outputs import check_file
from outfall_training.scans import extent, to_block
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
    # Taken as sensors, lab results stand in the step in which they were sampled, and nothing is held over.
    plain = {
        name: Tag(sensor_range=tag.sensor_range, on_change=tag.on_change and not tag.is_lab)
        for name, tag in site.tags.items()
    }
    steps = extent(site, history)
    block = to_block(Site(site.name, site.step, plain), history, steps.start, len(steps), site.step)
    block.values[block.weights == 0] = np.nan
    times = block.times
    write_csv(output, {"time": times, **dict(zip(site.tags, block.values.T, strict=True))}, times=["time"])
    console.print(f"Wrote {counted(len(block), 'step')} of {site.step} to {output}")
