"""`outfall backtest`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from outfall.cli.arguments import add_output, add_site, site_time
from outfall.encoding import encode_custom
from outfall.engine.blocks import Floats, Ints
from outfall.errors import OutfallError
from outfall.models.bundle import Bundle, is_bundle
from outfall.site import load_site
from outfall.times import format_time, roughly
from outfall_training.backtest import Backtest, backtest
from outfall_training.breaches import review_limit
from outfall_training.compliance import write_permits
from outfall_training.detection.evaluation import review_detector
from outfall_training.outputs import check_folder
from outfall_training.prediction.evaluation import review_prediction
from outfall_training.report.page import write_report
from outfall_training.report.parts import Note, Section, Table
from outfall_training.tables import counted, write_csv
from outfall_training.terminal import load_history, print_findings


def add_arguments(parser: ArgumentParser) -> None:
    add_site(parser)
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="[MODEL] HISTORY", help="a model, and exports or a record"
    )
    add_output(parser, "DIR")
    parser.add_argument("--from", dest="since", metavar="TIME", help="earlier rows only warm the models up")
    parser.add_argument("--until", metavar="TIME", help="later rows are left out")


def run(arguments: Namespace) -> None:
    site, (model, *files) = load_site(arguments.site), arguments.files
    bundle = Bundle.load(model) if is_bundle(model) else None
    if bundle and not files:
        raise OutfallError("give the history after the model")
    check_folder(arguments.output)
    since = site_time(arguments.since, site, "--from") if arguments.since else None
    until = site_time(arguments.until, site, "--until") if arguments.until else None
    needs = site.modelled_sensors() if bundle else site.limited_tags()
    history = load_history(site, files if bundle else arguments.files, until=until, needs=needs)
    result = backtest(site, bundle, history, since)
    _write_steps(result, arguments.output)
    _write_review(result, arguments.output)
    steps = counted(len(result.signals) - result.start, "step")
    print(f"Wrote {steps} to {arguments.output}, and the report to {arguments.output / 'report.html'}")


def _write_steps(result: Backtest, folder: Path) -> None:
    predictions: dict[str, list[Floats | Ints]] = {
        name: [p.value, p.low, p.high, p.degraded.astype(np.int8)] for name, p in result.predicted.items()
    }
    detections: dict[str, list[Floats | Ints]] = {
        name: [scores, result.active("event", name).astype(np.int8)] for name, scores in result.scores.items()
    }
    _write_table(folder / "predictions.csv", result, ["value", "low", "high", "degraded"], predictions)
    _write_table(folder / "detections.csv", result, ["score", "active"], detections)
    since = int(result.signals.times[result.start]) - result.site.step + 1
    write_permits(
        folder / "permits.csv", [one for name in result.site.limits for one in result.compliance.figures(name, since)]
    )
    (folder / "alerts.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(result.alerts))


def _write_table(path: Path, result: Backtest, headings: list[str], by_name: Mapping[str, list[Floats | Ints]]) -> None:
    """A row for each step and name, in order of time."""
    times, names = result.signals.times[result.start :], pl.Series(list(by_name), dtype=pl.String)
    columns = {
        heading: np.array([series[index][result.start :] for series in by_name.values()]).T.ravel()
        for index, heading in enumerate(headings)
    }
    keys: dict[str, Ints | pl.Series] = {
        "time": np.repeat(times, len(names)),
        "name": names.gather(np.tile(np.arange(len(names)), len(times))),
    }
    write_csv(path, {**keys, **columns}, times=["time"])


def _write_review(result: Backtest, folder: Path) -> None:
    site, times = result.site, result.signals.times
    reviews = {
        "predictions": {name: review_prediction(name, result) for name in result.predicted},
        "limits": {name: review_limit(name, result) for name in site.limits},
        "detectors": {name: review_detector(name, result) for name in result.scores},
    }
    overview, account = _overview(result), result.history.section()
    sections = [overview, *(section for group in reviews.values() for section in group.values()), account]
    summary = {
        "schema": 1,
        "site": site.name,
        "model": result.model.id,
        "from": format_time(int(times[result.start])),
        "until": format_time(int(times[-1])),
        "steps": len(times) - result.start,
        **{kind: {name: section.figures for name, section in group.items()} for kind, group in reviews.items()},
        "alerts": overview.figures,
        "history": account.figures,
    }
    (folder / "summary.json").write_bytes(msgspec.json.format(msgspec.json.encode(summary, enc_hook=encode_custom)))
    write_report(
        folder / "report.html",
        f"Backtest of {site.name}: {f'model {result.model.id}' if result.model.id else 'no model'}",
        sections,
        site.zone,
    )
    for section in sections:
        print_findings(section)


def _overview(result: Backtest) -> Section:
    raised = Counter({alert.id: alert.key for alert in result.alerts}.values())
    kinds = Counter({alert.id: alert.kind for alert in result.alerts}.values())
    by_kind = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    site, times = result.site, result.signals.times
    start, end = int(times[result.start]) - site.step, int(times[-1])
    period = f"Tested on {roughly(end - start)}, from {site.local(start)} to {site.local(end)} ({site.timezone})."
    parts: list[Note | Table] = [
        Note(period, headline=True, verdict=True),
        Note(f"Alerts raised: {by_kind or 'none'}.", headline=True, verdict=True),
        *_calls_for_retraining(result),
    ]
    if raised:
        parts.append(Table("By name", ["Alert", "Times"], [list(row) for row in raised.most_common()]))
    if misfits := result.model.misfits:
        parts.append(Note(f"Only a part of the model was run: {'; '.join(misfits)}.", True))
    elif result.site.modelled_tags() and not result.model.id:
        parts.append(Note("No model was given, so only sensors and measured limits were checked.", True))
    trained_from, trained_until = result.trained
    if times[result.start] < trained_until and times[-1] > trained_from:
        until = format_time(trained_until)
        parts.append(Note(f"The model was trained on data up to {until}, so figures before then flatter it.", True))
    return Section("Overview", [*parts], dict(raised))


def _calls_for_retraining(result: Backtest) -> Iterator[Note]:
    for name in result.predicted:
        for alert, why in ("error", "had become less accurate"), ("range", "was outside its training range"):
            if (active := result.active("model", f"{name}.{alert}")[result.start :]).any():
                length = f"{roughly(int(active.sum()) * result.site.step)} ({active.mean():.0%} of the time)"
                text = f"{name} asked to be retrained for {length}, as it {why}. Train it on newer history."
                yield Note(text, warning=True, verdict=True)
