"""The demo's sections. Each replays some days of the plant, and fails unless the service answers as it should."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Models
from outfall.site import Broker
from outfall.times import DAY, HOUR, WEEK, parse_time, roughly
from outfall_training.demo.observer import Observer
from outfall_training.demo.printer import Printer
from outfall_training.demo.workspace import FIRST_DAY, HISTORY, Workspace
from outfall_training.embedded import embedded_broker
from outfall_training.history import read_history
from outfall_training.replaying import replay
from outfall_training.tables import counted

# As models/simulate_plant.py has them.
_PROBE_DIES = parse_time("2026-01-30T06:00")
_SPILL_ARRIVES = parse_time("2026-02-01T13:15")


@contextmanager
def open_demo(printer: Printer, speed: float = 1, broker: Broker | None = None) -> Iterator["Scenario"]:
    """Trains a model and starts the service, on a broker of its own unless one is given."""
    printer.say("Outfall, on a simulated wastewater plant. The broker, the service and the commands are real.")
    printer.section(
        "1. Training", "Twelve weeks of sensor readings and daily lab results become one bundle of ONNX models."
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="outfall-demo-")))
        broker = broker or Broker(f"mqtt://127.0.0.1:{stack.enter_context(embedded_broker())}", "3.1.1")
        workspace = Workspace(folder, broker, printer)
        workspace.run(f"train site.toml past.csv --until {FIRST_DAY} -o first.outfall")
        workspace.run("keygen -o key")
        workspace.trust("key")
        observer = Observer(stack.enter_context(Session(workspace.site, replay=True)), printer)
        stack.enter_context(workspace.serving("run site.toml --model first.outfall --state state --replay"))
        scenario = Scenario(workspace, observer, printer, speed)
        printer.outcome(f"The service is online, with model {observer.expect('the service', observer.model)}.")
        yield scenario


class Scenario:
    def __init__(self, workspace: Workspace, observer: Observer, printer: Printer, speed: float) -> None:
        self.workspace, self._observer, self._printer, self._speed = workspace, observer, printer, speed
        self._site = workspace.site
        self._history = read_history(self._site, [HISTORY])
        self._now = parse_time(FIRST_DAY) - self._site.step

    def play(self) -> None:
        self._ordinary_days()
        self._probe_failure()
        self._spill()
        self._permit_breach()
        self._recovery(self._drift())
        events = {alert.id for alert in self._observer.alerts if alert.kind == "event"}
        self._begin(
            "The whole loop worked.",
            f"Besides the spill, the detector raised {counted(len(events) - 1, 'false alarm')} in "
            f"{(self._now - parse_time(FIRST_DAY)) // WEEK} weeks; the site allows it one a week. "
            "For your own plant, start with `outfall init HISTORY -o site.toml`.",
        )

    def _ordinary_days(self) -> None:
        self._begin(
            "2. Ordinary days",
            "The lab measures the outlet's COD once a day, and a day late. The service estimates it every 15 minutes. "
            "Shown here: mg/L (o), the 90% interval (-) and the permit (|).",
        )
        start = self._replay("2026-01-30", seconds=3, show_every=6 * HOUR)
        made = sum(estimate.value is not None for estimate in self._observer.estimates.values())
        _require(made > 0, "no prediction had a value")
        alerts = len({alert.id for alert in self._observer.alerts if alert.active})
        self._printer.outcome(f"In {roughly(self._now - start)}: {made} predictions, and {counted(alerts, 'alert')}.")

    def _probe_failure(self) -> None:
        self._begin("3. A probe fails", "At 06:00 the thermometer goes silent for twelve hours.")
        start = self._replay("2026-01-31", seconds=2.5, show_every=4 * HOUR)
        alert = self._observer.raised("sensor/temperature", start)
        degraded = sum(estimate.degraded for time, estimate in self._observer.estimates.items() if time >= start)
        _require(degraded > 0, "no prediction was marked as degraded")
        self._printer.outcome(
            f"Reported {_delay(alert, _PROBE_DIES)}. {degraded} predictions went on without it, and said so."
        )

    def _spill(self) -> None:
        self._begin(
            "4. A spill",
            "On 1 February, fertiliser from a tanker reaches the inlet at 13:15. The detector was shown no such event.",
        )
        self._replay("2026-02-02", seconds=3, show_every=12 * HOUR)
        alert = self._observer.raised("event/inlet", _SPILL_ARRIVES)
        self.workspace.run("ack site.toml event/inlet --real --note fertiliser --by operator --replay")
        self._printer.outcome(f"Detected {_delay(alert, _SPILL_ARRIVES)}, and acknowledged.")

    def _permit_breach(self) -> None:
        self._begin("5. A permit breach", "On 5 February, a storm washes sludge out of the clarifier.")
        start = self._replay("2026-02-05", seconds=1, show_every=DAY)
        self._replay("2026-02-06T12:00", seconds=3.5, show_every=3 * HOUR)
        self._replay("2026-02-09", seconds=1.5, show_every=DAY)
        predicted, measured = (
            self._observer.raised("limit/cod_permit", start, source=source) for source in ("prediction", "lab")
        )
        lead = parse_time(measured.time) - parse_time(predicted.time)
        _require(lead > 0, "the lab knew of the breach before the prediction did")
        self._printer.outcome(f"The first {predicted.severity} came {lead // HOUR} hours before the lab's result.")

    def _drift(self) -> float:
        """Returns the model's error since the drift began."""
        self._begin(
            "6. The plant drifts",
            "On 9 February a factory opens. Its waste is warm, and holds COD that the UV probe cannot see.",
        )
        before = self._observer.median_error(0)
        start = self._replay("2026-03-30", seconds=5, show_every=7 * DAY)
        alert = self._observer.raised("model/cod_now.error", start)
        since = self._observer.median_error(start)
        self._printer.outcome(
            f"The median error went from {before:.1f} to {since:.1f} mg/L. "
            f"The service asked to be retrained {_delay(alert, start)}."
        )
        return since

    def _recovery(self, drifted_error: float) -> None:
        challenger = self._retraining()
        self._begin("8. Promotion", "The new model takes over between two steps, and the old one is kept.")
        self.workspace.run("promote site.toml --key key --replay")
        start = self._replay("2026-04-28", seconds=2, show_every=4 * DAY)
        _require(self._observer.estimates[self._now].model == challenger, "the old model is still predicting")
        error = self._observer.median_error(start)
        _require(error < drifted_error, f"the new model's error is {error:.1f} mg/L, which is no lower")
        self._printer.outcome(f"The median error is down from {drifted_error:.1f} to {error:.1f} mg/L.")

    def _retraining(self) -> str | None:
        """Returns the id of the challenger, which has then beaten the running model."""
        self._begin(
            "7. Retraining",
            "A challenger learns from the device's record. It is signed, sent, and runs in the shadow for a while.",
        )
        self.workspace.run("retrain site.toml past.csv -o new.outfall --replay")
        self.workspace.run("flash site.toml new.outfall --key key --shadow --replay")
        self._replay("2026-04-15", seconds=2, show_every=7 * DAY)
        models = self._observer.expect("the shadow model's score", self._scored_models)
        old, new = (models.rmse["cod_now"][role] for role in ("active", "shadow"))
        _require(new < old, f"the shadow model's RMSE is {new:.1f} mg/L, and the running one's {old:.1f}")
        self._printer.outcome(f"On the same lab results, the RMSE is {old:.1f} mg/L now, and {new:.1f} in the shadow.")
        return models.shadow

    def _scored_models(self) -> Models | None:
        status = self._observer.view.status
        is_fresh = status and status.last_step and parse_time(status.last_step) == self._now
        return status.models if status and is_fresh and status.models and "cod_now" in status.models.rmse else None

    def _begin(self, title: str, text: str) -> None:
        self._observer.begin_section()
        self._printer.section(title, text)

    def _replay(self, until: str, *, seconds: float, show_every: int) -> int:
        """Replays up to a time, and returns the time at which it began."""
        step, observer = self._site.step, self._observer
        start, self._now = self._now + step, parse_time(until)
        steps = range(start // step, self._now // step + 1)
        observer.show_every, observer.show_labs = show_every, show_every <= DAY
        pace = self._speed * len(steps) / seconds
        replay(self._site, self._history, pace, lambda *_: observer.catch_up(), steps=steps)
        observer.expect(f"the prediction of {until}", lambda: observer.estimates.get(self._now))
        return start


def _delay(alert: Alert, cause: int) -> str:
    delay = parse_time(alert.time) - cause
    return f"after {roughly(delay)}" if delay else "at once"


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise OutfallError(f"the demo failed: {otherwise}")
