"""`outfall retrain`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall.cli.arguments import Files, add_site, duration
from outfall.site import Site, load_site
from outfall_training.cli.pull import add_source_arguments
from outfall_training.fleet.pulling import open_pages
from outfall_training.fleet.retraining import Contest, FirstModel, Retrained, TooSoon, gather
from outfall_training.fleet.sites import history_of, load_sites, model_of
from outfall_training.fleet.workers import add_worker_arguments, fan_out
from outfall_training.outputs import check_folder, check_model_file
from outfall_training.terminal import console, print_findings

NOT_BETTER = 3


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser, fleet=True)
    parser.add_argument("history", action=Files, nargs="*", metavar="HISTORY", help="earlier exports to train on too")
    parser.add_argument("-o", "--output", type=Path, metavar="MODEL", help="default: in challengers/ beside the site")
    parser.add_argument("--hold-out", type=duration, metavar="DURATION", help="compare on this much of the record")
    parser.add_argument("--keep", action="store_true", help="write the challenger even if it is not better")
    add_source_arguments(parser)
    add_worker_arguments(parser)
    parser.epilog = f"It exits 0 if a challenger is better or the first, {NOT_BETTER} if none is, and 1 at a failure."


def run(arguments: Namespace) -> int:
    if not arguments.site.is_dir():
        output = arguments.output or model_of(arguments.site, arguments.site.parent / "challengers")
        check_model_file(output, arguments.site, *arguments.history)
        contest = _gather(arguments, load_site(arguments.site), arguments.history, arguments.state)
        console.print("\n".join(contest.history.account(brief=True)))
        wins = [_conclude(contest.site, contest.hold(console.print), output, arguments.keep)]
    else:
        sites, folder = load_sites(arguments.site), arguments.output or arguments.site / "challengers"
        check_folder(folder)

        def prepare(file: Path) -> Contest | FirstModel:
            state = arguments.state and arguments.state / file.stem
            return _gather(arguments, sites[file], history_of(file, arguments.history), state)

        results = fan_out(arguments, sites, lambda file: prepare(file).hold)
        wins = [_conclude(sites[file], result, model_of(file, folder), arguments.keep) for file, result in results]
    return 0 if any(wins) else NOT_BETTER


def _gather(arguments: Namespace, site: Site, exports: list[Path], state: Path | None) -> Contest | FirstModel:
    with open_pages(site, state, replay=arguments.replay) as pages:
        return gather(site, pages, exports, arguments.hold_out)


def _conclude(site: Site, result: Retrained | TooSoon, output: Path, keep: bool) -> bool:
    if isinstance(result, TooSoon):
        print(
            f"{site.name}: it is too soon for a first model; retrain later",
            *result.lacking,
            sep="\n  ",
            file=sys.stderr,
        )
        return False
    print(f"{site.name}: {result.compared}", *(f"  {finding}" for finding in result.findings or ()), sep="\n")
    verdict = "The challenger is better" if result.is_better else "The challenger is not better; keep the running model"
    if result.findings is None:
        verdict = "It was trained on the whole record, so read the report before you flash it"
    if result.is_better or keep:
        for section in result.challenger.sections:
            print_findings(section, headlines=False)
        verdict += f". Wrote it to {output}, and its report to {result.challenger.save(output)}"
    print(f"  {verdict}", flush=True)
    return result.is_better
