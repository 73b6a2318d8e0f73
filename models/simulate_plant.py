"""Writes the demo's history: the IWA Benchmark Simulation Model 2, with noisy sensors, a lab and four incidents.

It needs only bsm2-python, and takes about three minutes. See README.md beside it.
"""

import gzip
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path

import numpy as np
from bsm2_python import BSM2OL
from numpy.typing import NDArray
from scipy.signal import lfilter

Floats = NDArray[np.float64]

OUTPUT = Path(__file__).parents[1] / "training/outfall_training/demo/history.csv.gz"
START = datetime(2025, 11, 3, tzinfo=UTC)
DAYS, ROWS_A_DAY, SOLVER_STEPS_A_ROW = 182, 96, 3
DAY = np.arange(DAYS * ROWS_A_DAY) / ROWS_A_DAY

# In days since the start.
RUN_IN = 4  # left out: the tanks start with no salt in them
PROBE_DEAD = 88.25, 88.75
SPILL = 90.55, 90.675
WASHOUT = 94.2, 95.2  # during a storm in BSM2's own influent
FACTORY_OPENS = 98

# BSM2's components. Its two spare solubles pass through untreated: here, salt, and COD that absorbs no UV light.
SI, SS, XI, XS, XBH, XBA, XP, SO, SNO, SNH, SND, XND, SALK, TSS, FLOW, TEMPERATURE, SALT, CLEAR_COD = range(18)


def during(span: tuple[float, float]) -> NDArray[np.bool_]:
    return (span[0] <= DAY) & (span[1] > DAY)


def wander(random: np.random.Generator, days: float) -> Floats:
    """Smooth noise with a spread of 1, which forgets its past in about this many days."""
    keep = np.exp(-2 / (days * ROWS_A_DAY))
    noise = lfilter([1], [1, -2 * keep, keep**2], random.normal(size=len(DAY)))
    return np.asarray((noise - noise.mean()) / noise.std())


def influent() -> Floats:
    random = np.random.default_rng(1)
    table = np.loadtxt(str(files("bsm2_python") / "data/dyninfluent_bsm2.csv"), delimiter=",", max_rows=len(DAY))
    water = table[:, 1:]
    dilution = np.minimum(22_000 / water[:, FLOW], 1)
    water[:, SI] *= 1 + 0.12 * wander(random, 3)
    water[:, SALT] = (380 + 10 * wander(random, 3)) * dilution
    water[during(SPILL), SALT] += 700  # a tanker of liquid fertiliser
    water[during(SPILL), SNH] += 60
    output = np.clip((DAY - FACTORY_OPENS) / 4, 0, 1) * np.clip(1 + 0.55 * wander(random, 1.2), 0, 2) * dilution
    water[:, TEMPERATURE] += 1.3 * output  # the factory's waste is warm
    water[:, CLEAR_COD] = 14 * output
    return water


def effluent(water: Floats) -> Floats:
    # One more day of influent, because the solver stops short of its last row.
    padded = np.vstack([water, water[:ROWS_A_DAY]])
    table = np.column_stack([np.arange(len(padded)) / ROWS_A_DAY, padded])
    plant = BSM2OL(table, timestep=1 / ROWS_A_DAY / SOLVER_STEPS_A_ROW, tempmodel=True, activate=True)
    for step in range(len(water) * SOLVER_STEPS_A_ROW):
        plant.step(step)
    return np.asarray(plant.y_eff_all[::SOLVER_STEPS_A_ROW][: len(water)])


def with_washout(outlet: Floats) -> Floats:
    """BSM2's clarifier copes with the storm, so the sludge that a real one may lose is added afterwards."""
    swell = np.sin(np.pi * (DAY - WASHOUT[0]) / (WASHOUT[1] - WASHOUT[0])) * during(WASHOUT)
    outlet = outlet.copy()
    outlet[:, [XI, XS, XBH, XBA, XP, TSS]] *= 1 + 2.5 * swell[:, None]
    return outlet


def conductivity(water: Floats) -> Floats:
    return 1.6 * water[:, SALT] + 5 * (water[:, SNH] + water[:, SNO]) + 45 * water[:, SALK]


def measure(inlet: Floats, outlet: Floats) -> dict[str, Floats]:
    random = np.random.default_rng(2)

    def probe(truth: Floats, noise: float, decimals: int) -> Floats:
        error = random.normal(size=len(DAY)) + 0.5 * wander(random, 7)
        return np.round(truth * (1 + noise * error), decimals)

    readings = {
        "flow": probe(inlet[:, FLOW] / 24, 0.015, 0),
        "inlet_ammonium": probe(inlet[:, SNH], 0.02, 1),
        "inlet_conductivity": probe(conductivity(inlet), 0.005, 0),
        "temperature": probe(outlet[:, TEMPERATURE], 0.004, 1),
        "turbidity": probe(0.45 * outlet[:, TSS], 0.025, 1),
        "uv254": probe(0.6 * outlet[:, SI] + 0.3 * outlet[:, SS], 0.012, 1),
        "conductivity": probe(conductivity(outlet), 0.004, 0),
    }
    readings["temperature"][during(PROBE_DEAD)] = np.nan
    return readings | {"cod": lab_results(outlet, random)}


def lab_results(outlet: Floats, random: np.random.Generator) -> Floats:
    """The COD of each day's flow-weighted composite, which ends at 08:00."""
    cod = outlet[:, [SI, SS, XI, XS, XBH, XBA, XP, CLEAR_COD]].sum(axis=1)
    results = np.full(len(DAY), np.nan)
    for end in range(ROWS_A_DAY + ROWS_A_DAY // 3, len(DAY), ROWS_A_DAY):
        window = slice(end + 1 - ROWS_A_DAY, end + 1)
        results[end] = round(np.average(cod[window], weights=outlet[window, FLOW]) * random.normal(1, 0.025), 1)
    return results


def write(columns: dict[str, Floats]) -> None:
    lines = [",".join(["time", *columns])]
    for row in range(RUN_IN * ROWS_A_DAY, len(DAY)):
        values = (column[row] for column in columns.values())
        time = START + timedelta(days=1) * row / ROWS_A_DAY
        lines.append(",".join([f"{time:%Y-%m-%d %H:%M}", *("" if np.isnan(v) else f"{v:g}" for v in values)]))
    OUTPUT.write_bytes(gzip.compress("\n".join([*lines, ""]).encode(), mtime=0))


if __name__ == "__main__":
    sewage = influent()
    write(measure(sewage, with_washout(effluent(sewage))))
