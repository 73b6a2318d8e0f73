"""`outfall pull`."""

from argparse import ArgumentParser, Namespace

from outfall.cli.arguments import add_output, add_site
from outfall.site import load_site
from outfall_training.fleet.fetching import add_source_arguments, open_record
from outfall_training.fleet.pulling import pull
from outfall_training.outputs import check_file
from outfall_training.terminal import console


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_output(parser, "FILE")
    add_source_arguments(parser)


def run(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    check_file(arguments.output, arguments.site)
    with console.status("Pulling"), open_record(site, arguments.state, replay=arguments.replay) as pages:
        pulled = pull(site, pages)
    pulled.save(arguments.output)
    print(f"Wrote {pulled.summary}, to {arguments.output}")
