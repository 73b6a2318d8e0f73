"""`outfall train`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from outfall.cli.arguments import add_history, add_output, add_site, site_time
from outfall.errors import OutfallError
from outfall.site import Site, load_site
from outfall_training.fleet.sites import history_of, load_sites, model_of
from outfall_training.fleet.workers import add_worker_arguments, fan_out
from outfall_training.history import History
from outfall_training.outputs import check_folder, check_model_file
from outfall_training.terminal import console, load_history, print_findings
from outfall_training.training import Trained, train


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser, fleet=True)
    add_history(parser)
    add_output(parser, "MODEL")
    parser.add_argument("--until", metavar="TIME", help="use only what was known by this time")
    add_worker_arguments(parser)
    parser.epilog = "For a fleet, all three are folders: north.toml reads north.csv or north/, and gives north.outfall."


def run(arguments: Namespace) -> None:
    if not arguments.site.is_dir():
        site = load_site(arguments.site)
        check_model_file(arguments.output, arguments.site, *arguments.history)
        _save(train(site, _history(site, arguments.history, arguments.until), console.print), arguments.output)
        return
    sites = load_sites(arguments.site)
    check_folder(arguments.output)

    def prepare(file: Path) -> Callable[[], Trained]:
        if not (exports := history_of(file, arguments.history)):
            raise OutfallError(f"there is no history for it; add {arguments.history[0] / file.stem}.csv")
        console.print(f"{file.stem}:")
        return partial(train, sites[file], _history(sites[file], exports, arguments.until))

    for file, trained in fan_out(arguments, sites, prepare):
        _save(trained, model_of(file, arguments.output))


def _history(site: Site, files: list[Path], until: str | None) -> History:
    end = site_time(until, site, "--until") if until else None
    return load_history(site, files, until=end, needs=site.modelled_tags())


def _save(trained: Trained, path: Path) -> None:
    report = trained.save(path)
    for section in trained.sections:
        print_findings(section)
    print(f"Wrote model {trained.bundle.id} to {path}, and its report to {report}")
