"""What a quality or flag column says about the values beside it. One system's good code is another's bad."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from outfall.engine.blocks import Ints
from outfall.errors import OutfallError
from outfall.values import OPC_UA_UNCERTAIN, Quality, is_high_limited, parse_quality, parse_truth
from outfall_training.history.conventions import Conventions
from outfall_training.history.roles import bare
from outfall_training.tables import Sheet, fold

_NO_REMARK = ("", "-", "none", "n/a")
_OPC_GOOD = (192, 216)  # with or without a local override; the last two bits say whether a limit is reached


@dataclass
class QualityColumn:
    sheet: Sheet
    conventions: Conventions
    column: int
    may_be_data: bool = False  # `Pump status` beside `Pump` may be a reading in its own right

    @property
    def is_opc(self) -> bool:
        """Whether it holds OPC codes, which leave no doubt."""
        codes = [code for cell in self.sheet.samples[self.column] if (code := _code(fold(cell))) is not None]
        return "opc" in self._heading or any(code & 0xFC in _OPC_GOOD for code in codes)

    @cached_property
    def verdicts(self) -> Ints:
        cells = self.sheet.columns[self.column].rename("cell").fill_null("")
        rows = cells.value_counts().sort("count", "cell", descending=[True, False]).rows()
        counts = {cell: count for cell, count in rows if bare(cell) != self._heading}
        codes = {cell: code for cell in counts if (code := _code(fold(cell))) is not None}
        verdicts = self._judge_words(
            [cell for cell in counts if cell.strip() and cell not in codes], next(iter(counts), "")
        )
        if chosen := {fold(str(code)) for code in self.conventions.good_quality} & set(map(fold, counts)):
            others = (
                cell
                for cell in counts
                if cell.strip() and verdicts.get(cell) not in (Quality.BELOW_LIMIT, Quality.ABOVE_RANGE)
            )
            verdicts |= {cell: Quality.GOOD if fold(cell) in chosen else Quality.BAD for cell in others}
        elif codes:
            is_good = self._good_codes(codes, counts)
            verdicts |= {cell: Quality.GOOD if is_good(code) else Quality.BAD for cell, code in codes.items()}
            if self.is_opc or not self.may_be_data:
                pegged = (cell for cell, code in codes.items() if is_good(code) and is_high_limited(code))
                verdicts |= dict.fromkeys(pegged, Quality.ABOVE_RANGE)
        if unknown := [cell for cell in counts if cell.strip() and cell not in verdicts and not self.may_be_data]:
            self._note(f"kept values marked {', '.join(map(repr, unknown[:3]))}; to drop them, set good_quality")
        marks = {cell: int(verdict) for cell, verdict in verdicts.items()}
        return cells.replace_strict(marks, default=0, return_dtype=pl.Int8).to_numpy()

    @property
    def _heading(self) -> str:
        return bare(self.sheet.headings[self.column].text)

    def _judge_words(self, cells: list[str], usual: str) -> dict[str, Quality]:
        known = {cell: Quality.GOOD if fold(cell) in _NO_REMARK else parse_quality(cell) for cell in cells}
        # Unlike a lab's flags, a status that is usually blank or good has nothing else to say but faults.
        is_status = re.search("quality|status", self._heading) and not self.may_be_data
        says_good = any(fold(cell).startswith("good") for cell in cells) or (is_status and known.get(usual, 0) == 0)
        return {cell: Quality.BAD if v is None else v for cell, v in known.items() if v is not None or says_good}

    def _good_codes(self, codes: dict[str, int], counts: dict[str, int]) -> Callable[[int], bool]:
        found = set(codes.values())
        if max(found) >= OPC_UA_UNCERTAIN or min(found) < -OPC_UA_UNCERTAIN:
            return lambda code: 0 <= code < OPC_UA_UNCERTAIN
        if any(code & 0xFC in _OPC_GOOD for code in found) or (self.is_opc and len(found) > 1):
            return lambda code: code & 0xC0 == 0xC0
        if re.search("valid|good", self._heading):  # WinCC also has 2, for a substitute value
            return lambda code: code == 1
        if re.search("error|questionable|flag", self._heading):
            return lambda code: code == 0
        if self.may_be_data:
            return lambda code: True
        tally = Counter[int | None]()
        for cell, count in counts.items():
            tally[codes.get(cell)] += count
        usual, count = tally.most_common(1)[0]
        if count * 3 < tally.total() * 2:
            raise OutfallError(
                f"{self.sheet}, column {self.sheet.headings[self.column].text!r}: which of the codes "
                f"{sorted(found)[:6]} mean good differs between systems; say so, like good_quality = [{max(found)}], "
                "in the site file, or give --good-quality"
            )
        if len(tally) > 1:
            self._note(f"took the usual code, {'none' if usual is None else usual}, as good; if not, set good_quality")
        return lambda code: code == usual

    def _note(self, text: str) -> None:
        self.sheet.notes.append(f"column {self.sheet.headings[self.column].text!r}: {text}")


def _code(word: str) -> int | None:
    if match := re.fullmatch(r"(-?[0-9]{1,12})(?:[.,]0+)?|(0x[0-9a-f]{1,8})", word):
        return int(match[1]) if match[1] else int(match[2], 16)
    return parse_truth(word)
