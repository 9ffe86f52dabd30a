"""The data of the page about a fleet before any model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rulray.features.conditions import CATEGORY_WEIGHT
from rulray.features.lifetimes import median_life, survival
from rulray.features.scaling import Scaler
from rulray.features.state import Tracker
from rulray.features.survey import Survey
from rulray.fleet.clock import DAY
from rulray.fleet.lives import Lives
from rulray.fleet.manifest import Manifest
from rulray.models.calibration import FEWEST_UNITS
from rulray.reports.measures import Measures, conditions_of, in_own_units
from rulray.reports.page import render, rounded, whole
from rulray.scoring.stale import stale_after
from rulray.training.task import ENOUGH_FAILURES

MOST_TRENDS = 48
FEW_SILENT = 0.1  # of the units; where more logs end early, units come and go, and no feed is at fault
MOST_UNITS, MOST_FAULTS = 20_000, 30_000  # that are listed, the worst
# The worst first. The first four go on to the end of the log.
KINDS = ["dead", "stuck", "never", "silent", "jump", "was_stuck", "outage", "impossible", "marker"]
NEARLY_FLAT = 0.99  # of its readings have one value


@dataclass(frozen=True)
class Inspection:
    manifest: Manifest
    survey: Survey
    tracker: Tracker
    dropped: dict[str, str]  # why each column that is left out is
    faults: pd.DataFrame  # as from `find_faults`
    missing: pd.Series  # by column, the readings without a value
    running: pd.Series  # by unit that has not stopped, when it was last seen
    texts: dict[float, str]  # of the categories, by code


def inspection_page(name: str, found: Inspection) -> bytes:
    manifest, lives, sample = found.manifest, found.survey.lives, found.survey.sample
    span, failed = lives.span.to_numpy() * manifest.clock.units_per_step, lives.failed.to_numpy()
    measures = Measures.of(manifest.clock, manifest.layout, median_life(span, failed))
    span = span * measures.factor
    counts, edges = np.histogram(span[failed] if failed.any() else span, 20)
    times, alive = survival(
        span, failed, lives.entry.to_numpy() * manifest.clock.units_per_step * measures.factor
    )
    few, faults = slice(None, None, len(times) // 200 + 1), _all_faults(found)
    data = {
        "summary": manifest.summary,
        "measures": measures.shown,
        "span": whole(measures.ticks(np.array([lives.start.min(), lives.stop.max()]))),
        "enough": {
            "failedUnits": lives.unit[failed].nunique(),
            "byPart": list(lives[lives.component != ""].groupby("component").failed.sum().items()),
            "fewestUnits": FEWEST_UNITS,
            "failures": ENOUGH_FAILURES,
        },
        "median": float(times[np.argmax(alive <= 0.5)]) if alive[-1] <= 0.5 else None,
        "lengths": {"edges": edges.tolist(), "counts": counts.tolist()},
        "survival": {
            "x": [0, times[0], *rounded(times[few], 4)],
            "y": [100, 100, *rounded(100 * alive[few])],
        },
        "sampled": len(sample.time),
        "adjusted": found.tracker.scaler.uses_settings,
        "trends": _trends(found.tracker, sample, manifest.clock.units_per_step * measures.factor),
        "conditions": _conditions(found.tracker.scaler, sample, found.texts),
        "sensors": _sensors(found, faults),
        "leftOut": [item for item in found.dropped.items() if item[0] not in found.missing],
        **_units(lives, faults[faults.unit != ""], measures),
    }
    return render("inspection.js", f"{name}: the data", data, ["time.js", "list.js"])


def _all_faults(found: Inspection) -> pd.DataFrame:
    """The faults, with the markers that import met and the units that fell silent before the others.

    The worst first.
    """
    clock, seen = found.manifest.clock, found.running
    markers = pd.DataFrame(list(found.manifest.markers), columns=["sensor", "value", "unit", "count"])
    late = seen[clock.has_dates & (found.survey.lives.stop.max() - seen > stale_after(clock) * DAY)]
    late = late[: 0 if len(late) > max(FEW_SILENT * len(seen), 3) else None]
    silent = pd.DataFrame(
        {"unit": late.index, "sensor": "", "kind": "silent", "count": 0, "start": late.array}
    )
    faults = pd.concat([found.faults, silent, markers.assign(kind="marker")], ignore_index=True)
    faults = faults.astype({"count": int, "start": float, "stop": float, "value": float})
    return faults.assign(rank=faults.kind.map(KINDS.index)).sort_values(
        ["rank", "count"], ascending=[True, False]
    )


def _readings(lives: pd.DataFrame) -> pd.Series:
    """The number of readings by unit. The lives of each of its parts cover them all."""
    return lives.groupby(["unit", "component"]).readings.sum().groupby("unit").max()


def _units(lives: pd.DataFrame, faults: pd.DataFrame, measures: Measures) -> dict[str, Any]:
    own = lives.groupby("unit", sort=False)
    units = own[["failed"]].sum().assign(lives=own.size(), start=own.start.min(), stop=own.stop.max())
    units["readings"] = _readings(lives)
    faults = faults[faults.unit.isin(units.index)]
    worst = faults.groupby("unit").agg({"rank": "min", "count": "sum"})
    worst = worst.sort_values(["rank", "count"], ascending=[True, False])
    order = pd.Index([*worst.index, *units.index]).unique()[:MOST_UNITS]
    units, shown = units.loc[order], faults[faults.unit.isin(order)].head(MOST_FAULTS)
    return {
        "units": {
            "name": order.tolist(),
            **{key: units[key].tolist() for key in ("readings", "failed", "lives")},
            **{key: whole(measures.ticks(units[key].to_numpy())) for key in ("start", "stop")},
        },
        "faulty": faults.unit[faults["rank"] <= KINDS.index("silent")].nunique(),
        "complete": len(shown) == len(faults) and len(order) == own.ngroups,
        "faults": list(
            zip(
                order.get_indexer(shown.unit).tolist(),
                shown.sensor,
                shown.kind,
                shown["count"].tolist(),
                *(whole(measures.ticks(shown[key].to_numpy())) for key in ("start", "stop")),
                [None if np.isnan(value) else float(f"{value:.7g}") for value in shown.value],
            )
        ),
    }


def _sensors(found: Inspection, faults: pd.DataFrame) -> list[dict[str, Any]]:
    readings, shown = _readings(found.survey.lives).sum(), []
    by_sensor = dict(list(faults.groupby("sensor")))
    for name, missing in found.missing.items():
        own = by_sensor.get(name, faults[:0])
        values = pd.Series(found.survey.sample.values([name])[0]).value_counts(normalize=True)
        flat = len(values) and values.iloc[0] >= NEARLY_FLAT and name not in found.manifest.columns.categories
        markers = own[own.kind == "marker"].groupby("value")["count"].sum()
        shown.append(
            {
                "name": name,
                "missing": 100 * missing / readings,
                "dropped": found.dropped.get(name),
                "flat": [float(f"{values.index[0]:.7g}"), 100 * values.iloc[0]] if flat else None,
                "markers": list(markers.items()),
                "impossible": int(own["count"][own.kind == "impossible"].sum()),
                "units": own.kind[~own.kind.isin(["marker", "impossible"])].value_counts().to_dict(),
            }
        )
    return shown


def _trends(tracker: Tracker, sample: Lives, scale: float) -> list[dict[str, Any]]:
    """Quartiles of each sensor against the time to failure, or against age if nothing failed; steepest first."""
    if not (scaler := tracker.scaler).columns.sensors:
        return []
    shown = sample.select(sample.failed) if sample.failed.any() else sample
    x = (-shown.remaining if sample.failed.any() else shown.age) * scale
    groups = pd.DataFrame(tracker.measure(shown).z.T).groupby(
        pd.qcut(x, 25, labels=False, duplicates="drop"), dropna=False
    )
    centres = rounded([x[rows].mean() for rows in groups.indices.values()], 4)
    levels = {"low": groups.quantile(0.25), "y": groups.quantile(0.5), "high": groups.quantile(0.75)}
    # A fault that only some lives have moves a quartile, and not the median.
    moved = pd.concat(
        [level[-2:].mean() - level[: len(level) // 2 + 1].median() for level in levels.values()], axis=1
    )
    usual = int(np.bincount(conditions_of(scaler, sample)).argmax())
    return [
        {
            "name": scaler.columns.sensors[i],
            "x": centres,
            **{key: rounded(in_own_units(scaler, i, z[i].to_numpy(), usual), 7) for key, z in levels.items()},
            "range": rounded(in_own_units(scaler, i, np.array([-1, 1]), usual), 7),
            "moves": bool(size > 1),
        }
        for i, size in moved.abs().max(axis=1).nlargest(MOST_TRENDS).items()
    ]


def _conditions(scaler: Scaler, sample: Lives, texts: dict[float, str]) -> list[tuple[str, float]]:
    conditions, settings, count = scaler.conditions, scaler.columns.settings, len(scaler.conditions.numeric)
    if len(conditions) == 1:
        return []
    shares = np.bincount(conditions_of(scaler, sample), minlength=len(conditions)) / len(sample.time)
    names = []
    for centre in conditions.centres:
        numbers = rounded(centre[:count] * conditions.spread + conditions.mean, 6)
        words = {settings[int(index)]: [f"{value:.4g}"] for index, value in zip(conditions.numeric, numbers)}
        for index, code in conditions.levels[centre[count:] > 0.05 * CATEGORY_WEIGHT]:
            words.setdefault(settings[int(index)], []).append(texts.get(code, "other"))
        names.append(", ".join(f"{setting} {' or '.join(values)}" for setting, values in words.items()))
    return sorted(zip(names, (100 * shares).tolist()), key=lambda item: -item[1])
