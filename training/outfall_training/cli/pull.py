"""`outfall pull`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli.arguments import add_output, add_replay, add_site
from outfall.site import load_site
from outfall_training.fleet.pulling import open_pages, pull, save_record, save_settings
from outfall_training.outputs import check_file
from outfall_training.terminal import console


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_output(parser, "FILE")
    add_source_arguments(parser)
    parser.epilog = (
        "A name that ends in .record gets the record without loss, and one in .toml the settings that the device runs. "
        "Any other gets CSV, a row for each step."
    )


def add_source_arguments(parser: ArgumentParser) -> None:
    add_replay(parser)
    parser.add_argument("--state", type=Path, metavar="DIR", help="read a copy of the state folder, not the device")


def run(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    check_file(arguments.output, arguments.site)
    with console.status("Pulling"), open_pages(site, arguments.state, replay=arguments.replay) as pages:
        if arguments.output.suffix.lower() == ".toml":
            save_settings(arguments.site, pages, arguments.output)
            print(f"Wrote the settings that {site.name} runs to {arguments.output}")
            return
        record = pull(site, pages)
    summary, *left_out = save_record(site, record, arguments.output)
    for line in left_out:
        console.print(line, style="yellow")
    print(f"Wrote {summary}, to {arguments.output}")
