"""Times every command and every payload format, small and large, and prints Markdown tables.

    python -m benchmarks.speed [formats] [service] [commands] [large]

It needs Mosquitto and an idle machine. Compare figures within one run only.
"""

import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks import commands, decoding, service
from benchmarks.commands import SMALL, TWO_YEARS, WIDE, outfall, timed
from tests.rig import OUTFALL, Listener, Mosquitto

STEP_S = 0.2


def heading(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))


def row(*cells):
    shown = (cell if isinstance(cell, str) else f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}" for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def time_formats(folder, port):
    heading("Format", "Values", "µs a message", "× `json.loads` of a flat one")
    for title, size, ours, plain in decoding.figures():
        row(title, size, ours, ours / plain)


def service_command(plant, folder, port):
    folder.mkdir()
    plant = replace(plant, step=f"{STEP_S}s")
    site = plant.write_site(folder / "site.toml", port)
    outfall("train", site, plant.write_history(folder / "history.csv", 4000), "-o", folder / "model")
    return [*OUTFALL, "run", site, "--model", folder / "model", "--state", folder / "state"]


def time_service(folder, port, plant=SMALL):
    with ExitStack() as cleanup:
        hear = Listener(port, "outfall/bench/status")
        cleanup.callback(hear.close)
        stack, ours = service.pickle_stack(plant, folder / "stack"), service_command(plant, folder / "live", port)
        entrants = service.rival(port), service.rival(port, stack), ours
        bare, script, found = (service.measure(command, plant, hear, STEP_S) for command in entrants)
        heading(f"{plant.tags} tags", "paho alone", "scikit-learn script", "Outfall", "× the script")
        for figure in found:
            row(figure, bare[figure], script[figure], found[figure], found[figure] / script[figure])
        median, worst = service.alert_delay_ms(ours, plant, hear, STEP_S)
        print(f"\nFrom a step's end to its alert: {median:.0f} ms, at worst {worst:.0f}; 50 ms of that is `lateness`.")


def time_restart(folder, port, plant):
    """With the model that `commands.on_files` left."""
    site = plant.write_site(folder / "site.toml", port)
    steps, hear = service.fill_journal(site, plant, folder / "full"), Listener(port, "outfall/bench/status")
    command = [*OUTFALL, "run", site, "--model", folder / "model.outfall", "--state", folder / "full"]
    for checkpoint in "no checkpoint", "a checkpoint":
        process, seconds = service.start(command, hear, patience_s=600)
        yield (
            "run",
            f"{plant.tags} tags, a full journal of {steps:,} steps, {checkpoint}",
            (seconds, service.peak_mb(process)),
        )
        process.terminate()
        process.wait()
    hear.close()


def report_commands(*groups):
    unit, _ = timed(sys.executable, "-c", "import sklearn.ensemble")
    heading("Command", "On", "Seconds", "× importing scikit-learn", "Peak MB")
    for group in groups:
        for command, size, (seconds, peak) in group:
            row(f"`{command}`", size, seconds, seconds / unit, peak)


def time_commands(folder, port):
    size = "25 tags, 4,000 steps"
    report_commands(
        [("--help", "", outfall("--help"))],
        commands.on_files(folder, SMALL, 4000, size),
        commands.on_a_device(folder, SMALL, port, 4000, size),
        commands.on_a_workbook(folder, 1000),
        commands.on_a_study(folder / "study"),
    )


def time_large(folder, port):
    size = "500 tags, 20 predictions, 10 detectors, 4,000 steps"
    report_commands(
        commands.on_files(folder, WIDE, 4000, size),
        commands.on_a_device(folder, WIDE, port, 4000, size),
        time_restart(folder, port, WIDE),
        commands.on_files(folder, SMALL, TWO_YEARS, "25 tags, two years of minutes"),
        commands.on_a_workbook(folder, 100_000),
    )
    time_service(folder, port, WIDE)


PARTS = {"formats": time_formats, "service": time_service, "commands": time_commands, "large": time_large}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
            broker = Mosquitto(scratch, "allow_anonymous true\nmax_queued_messages 0").start()
            cleanup.callback(broker.stop)
            PARTS[part](Path(scratch), broker.port)
