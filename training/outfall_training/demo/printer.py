"""How the demo looks: plain lines, with colour in a terminal."""

from datetime import datetime
from textwrap import wrap

from rich.console import Console
from rich.text import Text

from outfall.protocol.messages import Alert, Estimate, LabEntry

_WIDEST = 110
_GAUGE_WIDTH, _GAUGE_SPAN = 34, (35, 137)  # characters, and mg/L
_COLOURS = {"alarm": "bold red", "warning": "yellow", "info": "blue"}


class Printer:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._width = min(max(self._console.width, 60), _WIDEST) if self._console.is_terminal else _WIDEST

    def section(self, title: str, text: str) -> None:
        self._console.print(f"\n{title}", style="bold cyan")
        self.say(text)

    def say(self, text: str) -> None:
        self._paragraph("", text, "")

    def outcome(self, text: str) -> None:
        self._paragraph("  => ", text, "green")

    def command(self, line: str) -> None:
        self._paragraph("  $ ", line, "bold")

    def output(self, text: str) -> None:
        for line in text.splitlines():
            self._paragraph("    ", line, "dim")

    def estimate(self, estimate: Estimate, permit: float) -> None:
        if estimate.value is None or estimate.low is None or estimate.high is None:
            self._paragraph(_stamp(estimate.time, "COD"), f"unknown: {estimate.reason}", "yellow")
            return
        gauge = [" "] * _GAUGE_WIDTH
        for cell in range(_cell(estimate.low), _cell(estimate.high) + 1):
            gauge[cell] = "-"
        gauge[_cell(permit)], gauge[_cell(estimate.value)] = "|", "o"
        figures = f"{estimate.value:5.1f} ({estimate.low:.0f} to {estimate.high:.0f})"
        line = Text.assemble(
            f"{_stamp(estimate.time, 'COD')}{figures:19}",
            ("".join(gauge).rstrip(), "red" if estimate.value > permit else "cyan"),
            ("  degraded" * estimate.degraded, "yellow"),
        )
        self._console.print(line)

    def lab(self, entry: LabEntry, predicted: float | None) -> None:
        text = f"{entry.value:5.1f} for the sample of {datetime.fromisoformat(entry.sampled):%d %b}"
        text += "" if predicted is None else f", predicted as {predicted:.1f}"
        self._paragraph(_stamp(entry.time, "lab"), text, "magenta")

    def alert(self, alert: Alert, *, again: bool) -> None:
        if alert.active:
            text = f"{alert.key}, again" if again else f"{alert.key}: {alert.message}"
            self._paragraph(_stamp(alert.time, alert.severity.upper()), text, _COLOURS[alert.severity])
        else:
            self._paragraph(_stamp(alert.time, "over"), alert.key, "dim")

    def _paragraph(self, lead: str, text: str, style: str) -> None:
        hanging = " " * len(lead)
        for line in wrap(text, self._width, initial_indent=lead, subsequent_indent=hanging, break_on_hyphens=False):
            self._console.print(line, style=style)


def _stamp(time: str, label: str) -> str:
    return f"  {datetime.fromisoformat(time):%d %b %H:%M}  {label:8}"


def _cell(value: float) -> int:
    lowest, highest = _GAUGE_SPAN
    return min(max(int((value - lowest) / (highest - lowest) * _GAUGE_WIDTH), 0), _GAUGE_WIDTH - 1)
