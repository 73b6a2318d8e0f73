"""`outfall init`: a commented site file, drafted from a plant's exports, its broker, or both."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from outfall.cli.arguments import Files, add_output, duration
from outfall.client.session import Session, find_protocol
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.payloads.discovery import Field, Survey, match_columns
from outfall.protocol.topics import topic_restorer
from outfall.site import SPARKPLUG, Broker, FileSettings, Site, Tag
from outfall.times import DAY, SECOND, Duration, to_datetime
from outfall_training.drafting.columns import slug
from outfall_training.drafting.draft import Draft, draft_site
from outfall_training.drafting.listening import MOST_TAGS, choose_step, draft_text, name_tags
from outfall_training.outputs import check_file
from outfall_training.tables import counted, listed
from outfall_training.terminal import console


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("history", action=Files, nargs="*", metavar="HISTORY", help="CSV or XLSX files")
    add_output(parser, "SITE")
    parser.add_argument("--name", help="the site's name; default: the site file's")
    parser.add_argument("--timezone", help="of times that carry no zone, such as Europe/Berlin; default: UTC")
    parser.add_argument("--step", type=duration, help="default: how often most sensors report")
    parser.add_argument("--date-order", choices=["dmy", "mdy", "ymd"], help="for dates that read both ways")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="for numbers that read both ways")
    parser.add_argument("--good-quality", action="append", default=[], metavar="CODE", help="a code that means good")
    parser.add_argument("--encoding", help="of files that are not in UTF-8, UTF-16 or Windows-1252, such as gbk")
    parser.add_argument("--header-row", type=int, metavar="N", help="the row that names the columns")
    parser.add_argument("--layout", choices=["wide", "long", "sideways"], help="default: by the table's shape")
    for part in "time", "name", "value":
        parser.add_argument(f"--{part}-column", metavar="HEADING", help=f"the column that holds each row's {part}")
    parser.add_argument("--listen", metavar="URL", help="take topics, or with no HISTORY the tags, from this broker")
    parser.add_argument("--topic", action="append", metavar="FILTER", help="what to listen to; default: #")
    parser.add_argument("--for", dest="duration", type=duration, default="30s", help="how long to listen; default: 30s")
    parser.add_argument("--force", action="store_true", help="replace an existing site file")


def run(arguments: Namespace) -> None:
    output: Path = arguments.output
    if not (arguments.history or arguments.listen):
        raise OutfallError("there is nothing to draft from; give the plant's exports, or its broker with --listen URL")
    check_file(output, *arguments.history)
    if output.exists() and not arguments.force:
        raise OutfallError(f"{output} exists; choose another name, or give --force to replace a site file")
    name, timezone = arguments.name or slug(output.stem).replace("_", "-") or "plant", arguments.timezone or "UTC"
    try:
        step = Duration(DAY) if arguments.step is None else arguments.step
        broker = Broker(arguments.listen) if arguments.listen else Broker()
        conventions = timezone, arguments.date_order, arguments.decimal, tuple(arguments.good_quality)
        columns = {part: getattr(arguments, f"{part}_column") for part in ("time", "name", "value")}
        given = FileSettings(header_row=arguments.header_row, layout=arguments.layout, **columns)
        files = {} if given == FileSettings() else {"export": given}
        site = Site(name, step, {"tag": Tag()}, *conventions, encoding=arguments.encoding, files=files, broker=broker)
    except ValueError as error:
        raise OutfallError(str(error)) from None
    if not arguments.history:
        _draft_from_broker(site, arguments)
        return
    draft = draft_site(site, arguments.history, keep_step=arguments.step is not None)
    for note in draft.notes:
        console.print(note)
    if arguments.listen:
        draft = _with_topics(draft, arguments.topic or ["#"], arguments.duration)
    write_atomically(output, draft.text().encode())
    _summarise(draft, output)
    if not arguments.timezone:
        console.print("Times that carry no zone are taken as UTC. If they are local, set timezone in the site file.")


def _draft_from_broker(site: Site, arguments: Namespace) -> None:
    site, heard = _listen(site, arguments.topic or ["#"], arguments.duration)
    tags = name_tags(heard[:MOST_TAGS])
    if arguments.step is None:
        site = replace(site, step=choose_step(heard, arguments.duration))
    write_atomically(arguments.output, draft_text(site, tags).encode())
    if heard[MOST_TAGS:]:
        console.print(f"Left out {counted(len(heard) - MOST_TAGS, 'value')}; name the plant's topics with --topic")
    console.print(f"Wrote {arguments.output} with {counted(len(tags), 'tag')}, at a step of {site.step}")
    console.print(
        "Start `outfall run` with it. Once `outfall status` shows enough data, `outfall retrain` makes a model."
    )


def _listen(site: Site, topic_filters: list[str], duration: Duration) -> tuple[Site, list[Field]]:
    """The site with the version of MQTT that its broker speaks, and what was heard there."""
    site = replace(site, broker=replace(site.broker, protocol=find_protocol(site)))
    survey, restore_sparkplug = Survey(site.zone), topic_restorer([f"{SPARKPLUG}#"])
    with Session(site) as session:
        console.print(f"Listening to {site.broker.url} for {duration}")
        try:
            for topic_filter in topic_filters:
                session.subscribe(topic_filter)
        except (OutfallError, ValueError) as error:  # EMQX denies # by default
            raise OutfallError(f"{error}; name the plant's topics, like --topic 'plant/#'") from None
        for message in session.listen(duration / SECOND):
            survey.hear(restore_sparkplug(message.topic), message.payload)
    return site, survey.fields()


def _with_topics(draft: Draft, topic_filters: list[str], duration: Duration) -> Draft:
    site, heard = _listen(draft.site, topic_filters, duration)
    if not heard:
        console.print("No value came. If the broker's access list is the cause, name the plant's topics with --topic.")
    names = {f"{c.sheet or ''} {c.point or ''} {c.channel.name}".strip(): c.tag for c in draft.tags}
    topics = {names[name]: field for name, field in match_columns(names, heard).items()}
    console.print(f"Heard {counted(len(heard), 'value')}, and found topics for {len(topics)} of {len(names)} tags")
    return replace(draft, heard=heard, topics=topics, site=site)


def _summarise(draft: Draft, output: Path) -> None:
    left_out = defaultdict(list)
    for column in draft.left_out:
        left_out[column.flaw].append(column.channel.name)
    for flaw, names in left_out.items():
        console.print(f"Left out ({flaw}): {listed(names)}")
    sensors, labs = counted(len(draft.sensors), "sensor"), counted(len(draft.tags) - len(draft.sensors), "lab tag")
    console.print(f"Wrote {output} with {sensors} and {labs}, at a step of {draft.site.step}")
    first, last = min(tag.times[0] for tag in draft.tags), max(tag.times[-1] for tag in draft.tags)
    start, split, end = (
        to_datetime(int(time), draft.site.zone).date() for time in (first, first + (last - first) * 2 // 3, last)
    )
    advice = f"; to keep a third back for a backtest, train --until {split}" if split > start else ""
    console.print(f"The history runs from {start} to {end}{advice}")
