"""What these exports show of how they are written, which a later and shorter one may not."""

from itertools import count
from typing import Final

from msgspec.structs import replace

from outfall.site import FileSettings, Site
from outfall_training.drafting.columns import DraftColumn, telling_heading
from outfall_training.history.sources import SourceSheet

_MARKS: Final = (".", ",")


def with_conventions(site: Site, sources: list[SourceSheet], tags: list[DraftColumn]) -> Site:
    """What all tables share goes at the top. The rest goes in [files] tables, which know a table by its columns."""
    found = [(source, _settings(source)) for source in sources if source.channels]
    orders = {settings.date_order for _, settings in found} - {None}
    marks = {source.sheet.shown_mark or source.sheet.usual_mark for source, _ in found}
    site = replace(
        site,
        date_order=site.date_order or (next(iter(orders)) if len(orders) == 1 else None),
        decimal=site.decimal or ("," if marks == {","} else None),
        qualifiers={text: "bad" for tag in tags for text in tag.unread},
    )
    files: dict[str, FileSettings] = {}
    for source, own in found:
        settings = replace(
            own,
            date_order=None if own.date_order == site.date_order else own.date_order,
            decimal=None if own.decimal == site.decimal else own.decimal,
        )
        if settings == FileSettings():
            continue
        fitting = [(other, its) for other, its in found if all(map(other.sheet.has, settings.columns))]
        if rivals := [other.sheet for other, its in fitting if not _agree(own, its, other.sheet.is_like(source.sheet))]:
            settings = replace(settings, beside=telling_heading([source.sheet], rivals))
        if (settings.beside or not rivals) and settings not in files.values():
            files[next(name for n in count(1) if (name := f"export{n}") not in files)] = settings
    return replace(site, files=files | {name: given for name, given in site.files.items() if not files})


def _agree(first: FileSettings, second: FileSettings, are_alike: bool) -> bool:
    pairs = (first.date_order, second.date_order), (first.decimal, second.decimal)
    return are_alike and all(None in pair or pair[0] == pair[1] for pair in pairs)


def _settings(source: SourceSheet) -> FileSettings:
    sheet, shape = source.sheet, source.shape
    texts = [heading.text for heading in sheet.headings]

    def named(column: int | None) -> str | None:
        return texts[column] if column is not None and texts[column] and sheet.find(texts[column]) == column else None

    timelines = {channel.timeline.date[0]: channel.timeline for channel in source.channels}
    orders = {timeline.order for timeline in timelines.values()} - {None}
    codes = {quality.usual_code for channel in source.channels for quality in channel.quality_columns}
    settings = replace(
        sheet.settings,
        date_order=orders.pop() if len(orders) == 1 else None,
        decimal=next((mark for mark in _MARKS if mark == sheet.shown_mark != sheet.usual_mark), None),
        good_quality=tuple(code for code in codes if code is not None) if len(codes) == 1 else (),
    )
    if source.has_several_times and len(timelines) == 1:
        settings = replace(settings, time=named(next(iter(timelines))))
    if shape and shape.points:
        settings = replace(settings, points=tuple(filter(None, map(named, shape.points))))
    if shape and shape.long:
        value = None if shape.long.values[1:] else named(shape.long.values[0])
        settings = replace(settings, layout="long", name=named(shape.long.names[0]), value=value)
    return settings
