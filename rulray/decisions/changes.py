"""What changed since the last night: the units that someone should look at, each raised once."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rulray.decisions.survival_curves import SurvivalCurves
from rulray.scoring.table import key_columns

CHANGES = ("alert", "needs_attention", "risk_rose", "data_bad")
CLEARS_AT = 0.5  # of the threshold
FADES = 0.9  # a night, so a risk that was at the threshold is remembered for a week
SHARP_FACTOR, SHARP_STEP = 2.0, 0.3  # either makes a rise sharp
FORGOTTEN_AFTER = 7  # nights of sound data, after which the same fault is news again
NO_FAULT = ("ok", "short_history", "no_readings", "retired")  # every unit passes through these
ROWS_AT_ONCE = 4096  # the curves of a long history would not fit into memory together
SHOWN = ("rul", "rul_low", "rul_high", "rul_unit", "status")


def chances_by(rows: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """The chance of having failed by each of `times` [rows, n], for rows of a RUL table."""
    parts = (slice(first, first + ROWS_AT_ONCE) for first in range(0, len(rows), ROWS_AT_ONCE))
    return np.vstack([times[:0], *(SurvivalCurves.of(rows[part]).at(times[part])[0] for part in parts)])


def risk_within(rows: pd.DataFrame, horizon: float) -> np.ndarray:
    """[rows] of a RUL table: the published chance of failing within the horizon, or else that of its curve."""
    risk = rows.failure_probability.where(rows.horizon == horizon).to_numpy(float, copy=True)
    wanted = np.isnan(risk) & rows.rul.notna().to_numpy()
    risk[wanted] = chances_by(rows[wanted], np.full((wanted.sum(), 1), horizon))[:, 0]
    return risk


def compare(
    rows: pd.DataFrame, memory: pd.DataFrame | None, horizon: float, threshold: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The changes in a night's `rows`, riskiest first, and the memory for the next night.

    The memory has a row per unit: age, risk, peak (its recent highest risk), attention, faults, sound_nights,
    and alerted (the sensors that have led its standing alert).
    """
    keys, rows = key_columns(rows), rows.reset_index(drop=True)
    before = rows[keys]
    if memory is not None and set(keys) <= set(memory):
        before = before.merge(memory.drop_duplicates(keys), "left", on=keys)
    before = before.reindex(columns=["age", "risk", "peak", "attention", "faults", "sound_nights", "alerted"])

    stopped = rows.stopped_by.notna()
    before.loc[stopped | (rows.age < before.age), ["risk", "peak", "attention"]] = np.nan  # a new life
    risk = pd.Series(risk_within(rows, horizon)).mask(stopped)
    peak, was_raised = np.fmax(risk, FADES * before.peak), before.attention.eq(1)
    raised = (risk >= threshold) & ~was_raised
    sharp = risk >= np.minimum(SHARP_FACTOR * before.peak, before.peak + SHARP_STEP)
    rose = sharp & (risk - before.peak >= CLEARS_AT * threshold) & ~raised

    known = before.faults.astype("str").where(before.sound_nights < FORGOTTEN_AFTER).fillna("")
    faults, new = _faults(rows.status.mask(stopped, "ok"), known)
    alerted, news = _alerts(rows, before.alerted.astype("str").mask(rows.age < before.age).fillna(""))
    remembered = rows[[*keys, "age"]].assign(
        alerted=alerted,
        risk=risk,
        peak=peak,
        attention=(raised | (was_raised & (peak >= CLEARS_AT * threshold))).astype(float),
        faults=(known + "," + new).str.strip(","),
        sound_nights=(before.sound_nights.fillna(0) + 1).where(faults == "", 0),
    )
    told = rows[[*keys, "time", "detail", "top_sensors", "alert_reason", *SHOWN]].assign(
        risk=risk, previous_risk=before.risk, horizon=horizon, fault=new
    )
    listed = riskiest_first(
        pd.concat(
            told[which].assign(change=change)
            for change, which in zip(CHANGES, (news, raised, rose, new != ""))
        )
    )
    listed["reason"] = pd.array(_reasons(listed, horizon, threshold), "str")
    return listed[[*keys, "change", "reason", "risk", "previous_risk", "horizon", *SHOWN]], remembered


def riskiest_first(listed: pd.DataFrame) -> pd.DataFrame:
    """The changes sorted by kind, and within each kind by falling risk."""
    return listed.iloc[
        np.lexsort((-listed.risk.to_numpy(float), pd.Index(CHANGES).get_indexer(listed.change)))
    ]


def _alerts(rows: pd.DataFrame, known: pd.Series) -> tuple[pd.Series, pd.Series]:
    """What to remember of each row's alert, and whether it is news: none of the sensors `known` of it leads it.

    Of a machine's parts, only one is listed.
    """
    alerted, news = pd.Series("", rows.index, "str"), pd.Series(False, rows.index)
    sensors = rows.alert_sensors[rows.alert.eq(True)].astype("str")
    if sensors.empty:
        return alerted, news
    code, pairs = pd.factorize(sensors + "\n" + known[sensors.index])
    named: list[list[list[str]]] = [
        [part.split(", ") if part else [] for part in pair.rpartition("\n")[::2]] for pair in pairs
    ]
    alerted[sensors.index] = np.array([", ".join(dict.fromkeys(old + now)) for now, old in named], object)[
        code
    ]
    fresh = pd.Series(np.array([now[0] not in old for now, old in named])[code], sensors.index)
    if "component" in rows:
        alike = [rows.unit[sensors.index], np.array([now[0] for now, _ in named])[code]]
        fresh = fresh.groupby(alike).transform("all") & (fresh.groupby(alike).cumcount() == 0)
    news[sensors.index] = fresh
    return alerted, news


def _faults(status: pd.Series, known: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each row's faults joined by commas, and those of them that are not `known`."""
    code, pairs = pd.factorize(status + " " + known)
    found = []
    for pair in pairs:
        flags, old = (part.split(",") for part in pair.split(" "))
        faults = [flag for flag in flags if flag not in NO_FAULT]
        found.append((",".join(faults), ",".join(flag for flag in faults if flag not in old)))
    table = pd.DataFrame(found, columns=["faults", "new"], dtype="str").take(code).reset_index(drop=True)
    return table.faults, table.new


def _reasons(listed: pd.DataFrame, horizon: float, threshold: float) -> list[str]:
    """A sentence for each change, which must be in the order of `riskiest_first`."""
    risks, bad = listed[listed.change.isin(CHANGES[1:3])], listed[listed.change == "data_bad"]
    within = f"Its risk of failing within {horizon:g} {next(iter(listed.rul_unit), '')}"
    limit = f"; the threshold is {100 * threshold:.3g}%."
    reasons: list[str] = (listed.alert_reason[listed.change == "alert"].astype("str") + ".").tolist()
    for change, risk, before, sensors in zip(
        *(risks[name].tolist() for name in ("change", "risk", "previous_risk", "top_sensors"))
    ):
        text = f"rose from {before:.0%} to {risk:.0%}." if change == "risk_rose" else f"is {risk:.0%}{limit}"
        behind = f" The sensors behind it: {sensors}." if isinstance(sensors, str) and sensors else ""
        reasons.append(f"{within} {text}{behind}")
    for fault, time, detail in zip(*(bad[name].tolist() for name in ("fault", "time", "detail"))):
        details = "; ".join(filter(None, (f"last heard from at {time}" if "stale" in fault else "", detail)))
        named = fault.replace("_", " ").replace(",", ", ")
        reasons.append(
            f"Its data went bad: {named} ({details})." if details else f"Its data went bad: {named}."
        )
    return reasons
