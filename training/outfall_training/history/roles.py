"""What a column is for, going by its heading. Each list runs from the surest word to the least sure."""

import re
from collections.abc import Iterable

from outfall_training.tables import Heading, Sheet

RoleWords = list[re.Pattern[str]]


def _words(text: str) -> RoleWords:
    return [re.compile(word) for word in text.split()]


_TIME = "time|date|zeit|datum|tijd|fecha|hora|heure|epoch"
_NOW = "(?:date)?(?:time|date)?(?:utc|local)?"

SAMPLED = _words(r".*(sampl|collect|probe|entnahme|monster|prél[eè]v|muestr|activitystart).*")
ADMINISTRATIVE = _words(
    r".*(analy[sz]|receiv|report|export|print|approv|enter|creat|modif|updat|insert|prep|eingang|calib"
    r"|change|edit|revis|limit|permit|due).*"
)
START = _words(rf"(event)?{_NOW}(start|begin|beginn|from|von|onset)(ed)?(at)?{_NOW}")
END = _words(rf"(event)?{_NOW}(end|ende|stop|finish|until|to|bis)(p?ed)?(at)?{_NOW} .*periodend{_NOW}")
TIME = _words(rf"(t|ts|tstamp|utc|day|zeitstempel|zeitpunkt|horodatage|sampled|时间|日期) .*({_TIME}).*")
CLOCK = _words(r"(sample|collection|local)?(time|hour|hr|zeit|uhrzeit|stunde|tijd|hora|heure)(ofday|hhmm|utc)?")
ZONE = _words(r"tz(cd)? .*timezone(code)? utcoffset ampm")
CALENDAR = [_words(words) for words in ("year|yyyy|jahr", "month|monat", "day|tag", "hour|hr|stunde", "minute|min")]

NAME = _words(
    r"tag(name|path)? var(iable)?(name)? param(eter|ètre|etro)?(name)? analyte(name)? characteristic(name)? "
    r"determinand(label|name)? field (metric|signal|sensor|channel|item|test|component|datapoint)(name)? "
    r"messgrösse|messgroesse|kenngrösse entityid pointname analysis"
)
VAGUE_NAME = _words("name description")
IDENTIFIER = _words("(tag|sensor|item|parameter|variable|point|channel)(id|index|code)")
VALUE = _words(
    r"(var|tag|float|numeric)?value(y|float|double)? intvalue (final|reported)?result(measure)?(value)? "
    r"val|v|wert|messwert|ergebnis|waarde|valeur|résultat|valor|resultado reading|concentration|measuredvalue "
    r"avg|average|mean|mittelwert state"
)
POINT = _words(
    r"(sampl(e|ing)|monitoring|measur(ing|ement))?(point|location|site|station)(name|id|no|code|label|identifier)? "
    r"messstelle|probenahmestelle|entnahmestelle|meetpunt|outfall measurement .*samplingpoint(label|notation)"
)
UNIT = _words(r"(result|eng|engineering)?(units?|uom)(ofmeasure(ment)?|code)? .*measureunitcode einheit|eenheid|unité")
LIMIT = _words(
    r"(reporting|detection|quantitation)limit rl|mrl|loq|pql mdl|lod|dl bestimmungsgrenze|nachweisgrenze "
    r".*limitmeasuremeasurevalue"
)
QUALITY = _words(
    r"(opc|data|result|lab)?(quality|qualität|qual|qc|qa|status|good|valid|validity|flags?|qualifiers?|questionable|error)"
    r"(code|detail|flag|notation)? dataintegrity|remarkcode|resultdetectionconditiontext|sign|prefix|vorzeichen"
)
SAMPLE_TYPE = _words("(sample|qc)type|probenart|activitytype(code)?")
QUALITY_SUFFIX = [*QUALITY, *_words("q|f|cd|sts")]

STATISTIC = _words(
    r"(daily|weekly|monthly|mo|wk)?(avg|average|mean|geomean|median|max|maximum|min|minimum|total|value)"
)

# Agencies build headings from several words, of which these are the telling ones.
ANALYTE = _words("parameter|analyte|characteristic|determinand|variable|constituent|pollutant")
PLACE = _words("point|location|site|station|outfall|feature|npdes|permit")
FACET = _words("fraction|statistic|statisticalbase(short)?")
REMARK = _words("qualifier|condition|status|remark|censored")
DETECTION = _words("(detection|quantitation|reporting)limit")
_LABELS, _CODES = (
    ("label", "pref", "name", "desc", "description", "text"),
    ("code", "cd", "notation", "id", "identifier", "no"),
)
_NOT_MEASURED = {*_CODES, "limit", "latitude", "longitude", "easting", "northing"}
_RUN_TOGETHER = re.compile(  # so that `RESULTMEASUREVALUE` divides as `ResultMeasureValue` does
    "(label|notation|identifier|condition|qualifier|fraction|limit|location|sampling|measure(?!ment|d)|value|status|result"
    "|unit(?!s)|(?<=[a-z]{4})(?:code|name|text|desc)$)"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+")

EVENT_NAME = _words("(event)?name event|label|description|cause|notes?|comment")
DETECTOR = _words("detector")
REAL = _words("(is)?real verdict")


def bare(text: str) -> str:
    """A heading's letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", text.casefold())


def _parts(heading: Heading) -> list[str]:
    words = (word.casefold() for word in _WORD.findall(heading.name[:100]))
    return [part for word in words for part in _RUN_TOGETHER.split(word) if part]


def stem(heading: Heading) -> tuple[str, ...]:
    """A heading's words, without the last ones if they only say that it holds a label or a code."""
    words = _parts(heading)
    while words[1:] and words[-1] in (*_LABELS, *_CODES, "nmbr", "number"):
        words.pop()
    return tuple(words)


def is_code(heading: Heading) -> bool:
    return any(word in _CODES for word in _parts(heading)[-1:])


def is_about_a_value(heading: Heading) -> bool:
    """Whether its numbers identify, bound or place a measurement. Alone, `NO` is nitric oxide."""
    return (bool(_NOT_MEASURED.intersection(_parts(heading))) and _parts(heading) != ["no"]) or has(heading, LIMIT)


def _fits(words: tuple[str, ...], role: RoleWords) -> bool:
    return any(word.fullmatch("".join(words[start:])) for start in range(len(words)) for word in role)


def ending_in(sheet: Sheet, role: RoleWords, among: Iterable[int]) -> list[int]:
    """The columns whose stem ends in a role's word, as `determinand.prefLabel` does. Codes come last."""
    found = (column for column in among if _fits(stem(sheet.headings[column]), role))
    return sorted(found, key=lambda column: (is_code(sheet.headings[column]), column))


def mentioning(sheet: Sheet, role: RoleWords, among: Iterable[int]) -> list[int]:
    words = {column: tuple(_parts(sheet.headings[column])) for column in among}
    return [
        column for column, parts in words.items() if any(_fits(parts[: end + 1], role) for end in range(len(parts)))
    ]


def _rank(heading: Heading, role: RoleWords) -> int | None:
    texts = [bare(text)[:100] for text in (heading.name, *heading.others)]
    return next((place for place, word in enumerate(role) if any(map(word.fullmatch, texts))), None)


def has(heading: Heading, role: RoleWords) -> bool:
    return _rank(heading, role) is not None


def having(sheet: Sheet, role: RoleWords, among: Iterable[int] | None = None) -> list[int]:
    """The columns that have a role, surest first."""
    ranks = ((_rank(sheet.headings[c], role), c) for c in (range(len(sheet.headings)) if among is None else among))
    return [column for _, column in sorted(pair for pair in ranks if pair[0] is not None)]
