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
    r".*(analy[sz]|receiv|report|export|print|approv|enter|creat|modif|updat|insert|prep|eingang|calib).*"
)
START = _words(rf"(event)?{_NOW}(start|begin|beginn|from|von|onset)(ed)?(at)?{_NOW}")
END = _words(rf"(event)?{_NOW}(end|ende|stop|finish|until|to|bis)(p?ed)?(at)?{_NOW}")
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
SAMPLE_TYPE = _words("(sample|qc)type|probenart")
QUALITY_SUFFIX = [*QUALITY, *_words("q|f|cd|sts")]

EVENT_NAME = _words("(event)?name event|label|description|cause|notes?|comment")
DETECTOR = _words("detector")
REAL = _words("(is)?real verdict")


def bare(text: str) -> str:
    """A heading's letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", text.casefold())


def _rank(heading: Heading, role: RoleWords) -> int | None:
    texts = [bare(text)[:100] for text in (heading.name, *heading.others)]
    return next((place for place, word in enumerate(role) if any(map(word.fullmatch, texts))), None)


def has(heading: Heading, role: RoleWords) -> bool:
    return _rank(heading, role) is not None


def having(sheet: Sheet, role: RoleWords, among: Iterable[int] | None = None) -> list[int]:
    """The columns that have a role, surest first."""
    ranks = ((_rank(sheet.headings[c], role), c) for c in (range(len(sheet.headings)) if among is None else among))
    return [column for _, column in sorted(pair for pair in ranks if pair[0] is not None)]
