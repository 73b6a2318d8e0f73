"""What a check found."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["ok", "note", "warn", "FAIL"]  # a note says what was not checked


class Finding(Struct, frozen=True):
    verdict: Verdict
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:6}{self.subject:15} {self.text}"
