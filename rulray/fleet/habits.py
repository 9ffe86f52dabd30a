"""What a fleet's own records show of its clock: its step, its meter, its idle time, and how long lives can be."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from rulray.core.errors import RulrayError
from rulray.fleet.clock import DAY, Clock, Meter, parse_length, usual_step
from rulray.fleet.parts import WrittenFile
from rulray.fleet.rows import Columns

IDLE_AFTER = 2.5  # steps: one lost reading is not an idle period
IDLE_AFTER_WITH_STATE = 1.5  # where the log says when a unit is idle, any row that is left out is
HABITUAL, HOLIDAY = 0.03, 5 * DAY
FASTEST = 10  # times the pace that nine in ten of a meter's gains stay under
REPEAT_STEPS, REPEAT_SHARE = 3, 0.08  # or days, if those are longer; and at most this share of a typical life


def clock_of(
    parts: list[WrittenFile],
    kind: str,
    columns: Columns,
    resample: str | None,
    rul_unit: str | None,
    always_running: bool,
) -> Clock:
    """The clock of a fleet. The last three are the user's flags."""
    gaps, counts, firsts = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("gaps", "counts", "firsts")
    )
    step = parse_length(resample, kind, "--resample") if resample else usual_step(gaps, counts, kind)
    unit = rul_unit and parse_length(rul_unit, "number" if columns.meter else kind, "--rul-unit")
    if columns.meter:
        meter = _meter(columns.meter, np.hstack([part.gains for part in parts]), step)
        origin = _origin(firsts, meter.pace)
        return Clock(kind, step, (unit or 1) * step / meter.pace, bool(resample), meter=meter, origin=origin)
    idle_after = IDLE_AFTER_WITH_STATE if columns.running else None if kind == "number" else IDLE_AFTER
    unit = unit or (1.0 if kind == "number" else step)
    clock = Clock(kind, step, unit, bool(resample), None if always_running else idle_after)
    return with_times(clock, columns, gaps, counts, firsts)


def with_times(
    clock: Clock, columns: Columns, gaps: np.ndarray, counts: np.ndarray, firsts: np.ndarray
) -> Clock:
    """The clock with what the distinct `gaps` between readings, and each unit's first time, show."""
    if clock.meter:
        return clock
    if clock.idle_after and not columns.running:
        longest = _outage_after(gaps, counts, clock.step)
        clock = replace(clock, outage_after=longest)
        gaps, counts = (values[gaps <= longest * clock.step] for values in (gaps, counts))
    busy = clock.use(gaps) @ counts * clock.step / (gaps @ counts) if len(gaps) else 1.0
    return replace(
        clock, busy=float(f"{busy:.2g}"), origin=None if clock.has_dates else _origin(firsts, clock.step)
    )


def _outage_after(gaps: np.ndarray, counts: np.ndarray, step: float) -> float:
    """The number of steps beyond which a gap is an outage.

    Idle periods are a habit of the fleet, so they make up a good share of its time. Outages are rare.
    """
    order = np.argsort(-gaps)
    longer = np.cumsum((gaps * counts)[order])
    usual = gaps[order][longer >= HABITUAL * longer[-1:]].max(initial=step)
    return float(2 ** np.ceil(np.log2(max(2 * usual, HOLIDAY, 5 * step) / step)))


def _meter(name: str, gains: np.ndarray, step: float) -> Meter:
    gain, steps = gains[0], gains[1] / step
    pace = gain / np.maximum(steps, 1)
    if not (pace > 0).any():
        raise RulrayError(f"--meter: {name} never rises. Name the column of running hours or distance.")
    fastest = FASTEST * np.quantile(pace[pace > 0], 0.9)
    sound = (pace >= 0) & (pace <= fastest)
    mean = float(gain[sound].sum() / steps[sound].sum())
    return Meter(name, mean, float(fastest / mean))


def _origin(firsts: np.ndarray, step: float) -> float:
    """The count at which a new unit's counter begins.

    Where most logs begin at one count, that is the start, or else a calendar's day, which says nothing of age.
    """
    firsts = firsts[np.isfinite(firsts)]
    usual = float(np.median(firsts)) if len(firsts) else 0.0
    return usual if 2 * (np.abs(firsts - usual) <= step).sum() > len(firsts) else 0.0


def with_lives(clock: Clock, lives: pd.DataFrame) -> Clock:
    """The clock with the ages and the repeats of work orders that a survey's `lives` show to be implausible."""
    ended = lives[~lives.current]
    # Where most lives began with a renewal, a unit's counter has likely run through some that are not on record.
    oldest = (
        float(lives.span.max()) if clock.origin is not None and 2 * ended.renewed.sum() > len(ended) else None
    )
    lengths = (lives.entry + lives.span)[lives.failed]
    longest = max(REPEAT_STEPS * clock.step, REPEAT_STEPS * DAY * clock.has_dates)
    typical = lengths.quantile(0.75) * clock.step / clock.busy if len(lengths) else 0
    return replace(clock, oldest=oldest, repeat_within=float(min(longest, REPEAT_SHARE * typical)))
