"""The checks behind `outfall doctor`. Start at `examination.py`. None of them changes the installation."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["ok", "note", "warn", "FAIL"]  # a note says what was not checked


class CheckResult(Struct, frozen=True):
    verdict: Verdict
    subject: str
    text: str
