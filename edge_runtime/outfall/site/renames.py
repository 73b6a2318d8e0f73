"""`was`: a tag's earlier names and units, and what they make of the values that were stored under them."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from outfall.site.tables import Conversion, Tag
from outfall.units import same_unit

Lineage = dict[str, Tag]  # tags that have had a `was`, with only that and their unit


class Successor(Struct, frozen=True):
    """The tag that a stored value belongs to now, and the way to its unit."""

    tag: str
    factor: float = 1
    offset: float = 0

    @property
    def converts(self) -> bool:
        return (self.factor, self.offset) != (1, 0)

    def convert(self, value: float) -> float:
        """Rounded, so that a result which the lab sends again in the new unit is known to be the same."""
        return float(f"{value * self.factor + self.offset:.12g}") if self.converts else value


def name_now(tags: Mapping[str, Tag], name: str) -> str | None:
    return name if name in tags else next((now for now, tag in tags.items() if name in tag.was), None)


def successor(tags: Mapping[str, Tag], name: str, unit: str) -> Successor | None:
    """None if the tag has gone, or its unit has changed with no conversion. Naming a unit changes no value."""
    if (now := name_now(tags, name)) is None:
        return None
    tag = tags[now]
    if conversion := next((one for one in tag.conversions if same_unit(one.unit, unit)), None):
        return Successor(now, conversion.factor, conversion.offset)
    return Successor(now) if not unit or not tag.unit or same_unit(unit, tag.unit) else None


def check_earlier_names(tags: Mapping[str, Tag]) -> None:
    owners = {name: name for name in tags}
    for name, tag in tags.items():
        for earlier in tag.earlier_names:
            if (owner := owners.setdefault(earlier, name)) != name or earlier == name:
                raise ValueError(f"tags.{name}.was: {earlier!r} belongs to tags.{owner}; a record goes to one tag only")


def extended_lineage(lineage: Lineage, tags: Mapping[str, Tag]) -> Lineage:
    """An entry lasts until its tag is declared without it, in the same unit: that takes a wrong `was` back."""
    kept = {name: old for name, old in lineage.items() if name not in tags or not same_unit(old.unit, tags[name].unit)}
    return kept | {name: Tag(tag.unit, was=tag.was) for name, tag in tags.items() if tag.was}


def with_later_names(tags: Mapping[str, Tag], lineage: Lineage) -> dict[str, Tag]:
    """After a rollback, the old tags take up what was stored meanwhile under newer names and units."""
    found = dict(tags)
    for later_name, later in lineage.items():
        if (name := next((one for one in (later_name, *later.earlier_names) if one in tags), None)) is None:
            continue
        tag = found[name]
        names = [] if name_now(found, later_name) else [later_name]
        ways_back = [
            Conversion(later.unit, 1 / one.factor, -one.offset / one.factor)
            for one in later.conversions
            if same_unit(one.unit, tag.unit)
        ]
        if names or ways_back:
            found[name] = replace(tag, was=(*tag.was, *names, *ways_back))
    return found
