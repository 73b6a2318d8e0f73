"""`outfall train`."""

from argparse import ArgumentParser, Namespace

from outfall.arguments import add_history, add_output, add_site, site_time
from outfall.site import load_site
from outfall_training.terminal import console, load_history, print_warnings
from outfall_training.training import train


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    add_history(parser)
    add_output(parser, "MODEL")
    parser.add_argument("--until", metavar="TIME", help="use only what was known by this time")


def run(arguments: Namespace) -> None:
    site = load_site(arguments.site)
    until = site_time(arguments.until, site, "--until") if arguments.until else None
    history = load_history(site, arguments.history, until=until, needs=site.modelled_tags())
    trained = train(site, history, console.print)
    report = trained.save(arguments.output)
    for section in trained.sections:
        print_warnings(section)
    print(f"Wrote model {trained.bundle.id} to {arguments.output}, and its report to {report}")
