"""Cycle counters and hour meters that start again, as after an overhaul. Each start begins a new life."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rulray.fleet.events import Events
from rulray.fleet.rows import FILE_ROWS, ORDER, RESETS

NEAR = 2.5  # steps
COMPARED = 50  # readings at the start of a run


def count_resets(
    rows: pa.Table,
    names: np.ndarray,
    code: np.ndarray,
    order: np.ndarray,
    sensors: Sequence[str],
    events: Events,
) -> np.ndarray | None:
    """[rows] how often the unit's counter had started again; None if none ever did.

    `code` indexes `names`, and `order` sorts the rows by unit and time.
    """
    place = rows[ORDER].to_numpy() if ORDER in rows.column_names else None
    if not {"_day", RESETS} & set(rows.column_names):
        arrival = order if place is None else place[order]
        if ((arrival[1:] > arrival[:-1]) | (np.diff(code[order]) != 0)).all():
            return None
    # Rows with no place are those of a stored fleet, which came first.
    own = np.arange(len(code), dtype=float)
    place = own if place is None else np.where(np.isnan(place), own - FILE_ROWS, place)
    day = np.nan_to_num(rows["_day"].to_numpy()) if "_day" in rows.column_names else np.zeros(len(code))
    later = np.diff(day[order])
    back = (np.diff(code[order]) == 0) & ((later < 0) | ((later == 0) & (np.diff(place[order]) < 0)))
    known = np.nan_to_num(rows[RESETS].to_numpy()) if RESETS in rows.column_names else np.zeros(len(code))
    suspects = np.flatnonzero(np.isin(code, np.union1d(code[order[1:][back]], code[known > 0])))
    if not len(suspects):
        return None
    suspects = suspects[np.lexsort((place[suspects], day[suspects], known[suspects], code[suspects]))]
    suspects = suspects[np.lexsort((place[suspects] >= 0, code[suspects]))] if known.any() else suspects
    time, counts = rows["time"].to_numpy(), np.zeros(len(code))
    columns = [rows[name].to_numpy() for name in sensors if name in rows.column_names]
    event_code, events = events.of_units(names)
    for own_rows in np.split(suspects, np.flatnonzero(np.diff(code[suspects])) + 1):
        stored = np.flatnonzero(np.diff(known[own_rows]) > 0) + 1
        unit = code[own_rows[0]]
        ends = events.time[slice(*np.searchsorted(event_code, [unit, unit + 1]))]
        arrival = (day[own_rows], place[own_rows] // FILE_ROWS)
        starts = _restarts(time[own_rows], *arrival, [column[own_rows] for column in columns], ends, stored)
        counts[own_rows] = np.searchsorted(starts, np.arange(len(own_rows)), "right")
    return counts if counts.any() else None


def _restarts(
    time: np.ndarray,
    day: np.ndarray,
    file: np.ndarray,
    columns: list[np.ndarray],
    events: np.ndarray,
    stored: np.ndarray,
) -> list[int]:
    """Where one unit's counter starts again, among its rows in order of arrival.

    A counter also falls where rows are shuffled, late, corrected or sent again, and those begin no life.
    """
    gaps, starts = np.diff(time), stored.tolist()
    if (gaps < 0).sum() > len(time) / 4 or not (gaps > 0).any():
        return starts
    step = float(np.median(gaps[gaps > 0]))
    falls = np.flatnonzero((gaps < 0) & (time[1:] <= max(time.min(), 0) + NEAR * step)) + 1
    for at, stop in zip(falls, [*falls[1:], len(time)]):
        begin = starts[-1] if starts else 0
        if at <= begin:
            continue
        old, new = time[begin:at], time[at:stop]
        serviced = (np.abs(events - old.max()) <= NEAR * step).any()
        if len(old) < 3 or (len(new) < 3 and not serviced):
            continue
        in_sequence = day[at] > day[at - 1] or file[at] == file[at - 1]
        if new.max() < old.min():
            # The log began in mid-life, unless this is its missing start, which would join on to it.
            apart = old.min() - new.max() > NEAR * step or len(np.unique(day[at:stop])) > 2
            restarted = in_sequence and new[0] <= NEAR * step and apart
        elif len(np.unique(new[new <= old.max()])) < len(np.unique(old[old <= new.max()])) / 2:
            restarted = False  # a few early rows, and then the old count goes on
        else:
            shared = np.flatnonzero(new >= old.min())[:COMPARED]
            differing = _share_differing(time, columns, np.arange(begin, at), at + shared)
            if differing is None:
                # Hours seldom coincide. Rows that lie between the others' and end with them are of one life.
                alike = any(np.isfinite(column[np.array([begin, at])]).all() for column in columns)
                together = abs(new.max() - old.max()) <= NEAR * step and day[at] == day[at - 1]
                day_by_day = (np.diff(day[at - 1 : stop]) > 0).sum() >= 2
                restarted = in_sequence and (len(shared) >= 5 or day_by_day) and alike and not together
            else:
                restarted = differing > 0.5
        if restarted:
            starts.append(int(at))
    return starts


def _share_differing(
    time: np.ndarray, columns: list[np.ndarray], old: np.ndarray, new: np.ndarray
) -> float | None:
    """The share of readings that differ, of those that both runs have for one count; None if they have none."""
    _, left, right = np.intersect1d(time[old], time[new], return_indices=True)
    cells = []
    for column in columns if len(left) else ():
        seen, gap = column[old][np.isfinite(column[old])], np.abs(column[old[left]] - column[new[right]])
        if len(seen) and seen.std() > 0:  # a second export may round differently
            cells += (gap[np.isfinite(gap)] > 0.01 * seen.std()).tolist()
    return float(np.mean(cells)) if cells else 0.0 if len(left) else None


def unwind(
    names: np.ndarray,
    code: np.ndarray,
    time: np.ndarray,
    resets: np.ndarray,
    events: Events,
    step: float,
    failed: bool,
) -> tuple[np.ndarray, Events]:
    """Times that only rise, and events with one more at each reset that has none, which is a failure if `failed`.

    The latest life keeps its counts, and earlier lives move back to lie before it, with their events.
    """
    time, moved = time.copy(), events.time.astype(float)
    by_unit, added = np.argsort(code, kind="stable"), []
    bounds = np.searchsorted(code[by_unit], np.arange(len(names) + 1))
    orders: dict[str, list[int]] = {}
    for index, name in enumerate(events.unit):
        orders.setdefault(name, []).append(index)
    for unit in np.unique(code[resets > 0]):
        own = by_unit[bounds[unit] : bounds[unit + 1]]
        run = np.unique(resets[own], return_inverse=True)[1]
        first, last = np.full(run.max() + 1, 0.0), np.full(run.max() + 1, -np.inf)
        np.minimum.at(first, run, time[own])
        np.maximum.at(last, run, time[own])
        room = last[:-1] - first[1:] + 2 * NEAR * step
        shift = np.append(-np.cumsum(room[::-1])[::-1], 0)
        time[own] += shift[run]
        open_ = np.ones(len(last), bool)
        for index in orders.get(names[unit], []):
            at = moved[index]
            # An event belongs to the run that ends there. Any other could be of any run that passed its
            # count, and the latest comes last: an old work order must not make a worn unit new.
            distance = np.where(open_, np.abs(last - at), np.inf)
            distance[-1] = distance[-1] if events.failed[index] else np.inf
            if distance.min() <= NEAR * step:
                owner = int(distance.argmin())
                open_[owner], at = False, max(at, last[owner])
            else:
                owner = int(np.append(last[:-1] + NEAR * step >= at, True).argmax())
            moved[index] = at + shift[owner]
        added += [(names[unit], end) for end in (last + shift)[:-1][open_[:-1]]]
    units, ends = np.array([name for name, _ in added], object), np.array([end for _, end in added])
    return time, replace(events, time=moved, resume=moved).plus(units, ends, ends, failed)
