"""A site file drafted from what a broker carries, for a plant that has no export."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from outfall.errors import OutfallError
from outfall.payloads.discovery import Field
from outfall.site import SPARKPLUG, Site
from outfall.times import MINUTE, Duration
from outfall_training.drafting.columns import slug
from outfall_training.drafting.draft import WATER_QUALITY, entry, table_key

MOST_TAGS = 500
_STEPS = [Duration(minutes * MINUTE) for minutes in (1, 5, 15, 60)]
_MOST_INPUTS, _MOST_DETECTOR_INPUTS = 24, 6
_LAB_WORDS = {"lab", "labs", "labor", "laboratory", "lims"}


def choose_step(heard: list[Field], listened: int) -> Duration:
    """The shortest round one in which most values come."""
    usual = median(listened / field.count for field in heard)
    return next((step for step in _STEPS if step >= usual), _STEPS[-1])


def name_tags(heard: list[Field]) -> dict[str, Field]:
    """Each is named by the shortest ending of its topic and field that tells it from the others."""
    if not heard:
        raise OutfallError("no value came; check --topic and the broker's access list, or listen for longer with --for")
    paths = [_path(field) for field in heard]
    endings = Counter(ending for path in paths for ending in _endings(path))
    tags: dict[str, Field] = {}
    for field, path in zip(heard, paths, strict=True):
        unique = (ending for ending in _endings(path) if endings[ending] == 1 and not ending[0].isdigit())
        name = next(unique, "_".join(path) or "tag")[-190:]
        tags[name if name not in tags else f"{name}_{len(tags) + 1}"] = field
    return tags


def draft_text(site: Site, tags: dict[str, Field]) -> str:
    """`site` gives its name, step, time zone and broker."""
    return "\n".join(_lines(site, tags)) + "\n"


def _lines(site: Site, tags: dict[str, Field]) -> Iterator[str]:
    yield "# Drafted by `outfall init --listen`. Delete the tags that you do not need, and give the others their units."
    yield entry("name", site.name)
    yield entry("timezone", site.timezone, 'for local days, such as "Europe/Berlin"')
    yield entry("step", str(site.step), "readings are averaged, and models run, once a step")
    yield from ("", "[broker]", entry("url", site.broker.url))
    if site.broker.protocol != "5":
        yield entry("protocol", site.broker.protocol)
    labs = [name for name, field in tags.items() if _LAB_WORDS.intersection("_".join(_path(field)).split("_"))]
    for name, field in tags.items():
        yield from ("", f"[tags.{table_key(name)}]  # heard as {field.format}, last {field.value:g}")
        yield entry("topic", field.topic)
        if field.field is not None:
            yield entry("field", field.field)
        if name in labs:
            yield entry("lab_delay", "1d", "it looks like a lab result: how long until it is known?")
    sensors = [name for name in tags if name not in labs]
    yield from ("", "# Predictions and detectors are learning until `outfall retrain` has made their first model.")
    if watched := [name for name in sensors if WATER_QUALITY.search(name)][:_MOST_DETECTOR_INPUTS]:
        yield from ("[detectors.water]  # best with the sensors of one place", entry("inputs", watched), "")
    target = labs[0] if labs else "cod"
    example = [] if labs or target in tags else [f"[tags.{target}]", entry("lab_delay", "1d", "from `outfall lab`")]
    example += [f"[predictions.{table_key(target + '_now')}]", entry("target", target)]
    example += [entry("inputs", [name for name in sensors if name != target][:_MOST_INPUTS])]
    example += [f"[limits.{table_key(target + '_permit')}]", entry("of", target + "_now"), entry("max", 125)]
    yield from (f"# {line}" for line in example)


def _path(field: Field) -> list[str]:
    """Its levels, without those that every value has."""
    levels = field.topic.split("/")
    if field.topic.startswith(SPARKPLUG):
        del levels[2], levels[0]
    words = [word for level in (*levels, *(field.field or "").replace(".", "/").split("/")) if (word := slug(level))]
    return words[:-1] if words[1:] and words[-1] in ("value", "pv") else words


def _endings(path: list[str]) -> list[str]:
    return ["_".join(path[start:]) for start in reversed(range(len(path)))]
