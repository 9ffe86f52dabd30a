"""Readings that are arrays, waveforms or curves, reduced to columns of numbers as they are read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.readers import vibration
from rulray.readers.bearings import SHAFT, fault_lines, geometry_of, in_hertz, speed_column
from rulray.readers.layout import Layout, listed
from rulray.readers.numbers import Numbers, as_units
from rulray.readers.paths import named_unit, stem
from rulray.readers.roles import unit_column
from rulray.readers.sheet import Sheet, find

SHORTEST, LONGEST = 64, 1 << 22  # samples of a snapshot
AT_ONCE = 1 << 18  # samples, which then stay in the CPU's cache
STANDSTILL = 0.1  # of the fleet's usual RMS
POINTS = 50  # of a curve
SPECTRUM = "_spectrum"  # ends the name of a column that holds envelope spectra, and no sensor
Chunks = Callable[[str], Iterable[pa.Array]]


def point_names(curve: str) -> tuple[str, ...]:
    return tuple(f"{curve}_point_{index + 1}" for index in range(POINTS))


def array_columns(source: str, names: list[str], layout: Layout) -> list[str]:
    """The file's own names of those to reduce. None, if it holds their figures already."""
    wanted = {name: "--waveform" for name in listed(layout.waveform)} | dict.fromkeys(
        listed(layout.curve), "--curve"
    )
    for name, flag in wanted.items():
        if not (find(names, name) or find(names, f"{name}_rms") or find(names, point_names(name)[0])):
            raise RulrayError(f"{source} has no column {name}. It has {some(names, 8)}. Check {flag}.")
    return [found for name in wanted if (found := find(names, name))]


def reduced(
    sheet: Sheet, layout: Layout, stored: list[str] | None = None, chunks: Chunks | None = None
) -> Sheet:
    """The sheet with figures in place of its arrays.

    Those that are `stored` and not in the sheet come from `chunks`.
    """
    names = array_columns(sheet.source, list(sheet.columns), layout) if stored is None else stored
    columns = {name: column for name, column in sheet.columns.items() if name not in names}
    rest = replace(sheet, columns=columns)
    for own in names:
        waveform = find(listed(layout.waveform), own)
        name = waveform or find(listed(layout.curve), own) or own
        arrays = _arrays(sheet.source, own, chunks(own) if chunks else [sheet.columns[own]])
        found = _waveforms(rest, layout, name, arrays) if waveform else _curves(name, arrays)
        columns = columns | {key: pa.array(values, from_pandas=True) for key, values in found.items()}
    return replace(sheet, columns=columns)


def _arrays(source: str, name: str, chunks: Iterable[pa.Array]) -> Iterator[list[np.ndarray]]:
    """Each row's values, some rows at a time."""
    for chunk in chunks:
        if pa.types.is_null(chunk.type):
            yield [np.empty(0)] * len(chunk)
            continue
        inner = getattr(chunk.type, "value_type", pa.string())
        if not (pa.types.is_integer(inner) or pa.types.is_floating(inner) or pa.types.is_null(inner)):
            raise RulrayError(
                f"{source}: column {name} holds {chunk.type}. Give a list of numbers in each row."
            )
        ends = np.cumsum(pc.list_value_length(chunk).fill_null(0).to_numpy())
        check_length(source, int(np.diff(ends, prepend=0).max(initial=0)))
        values = np.split(chunk.flatten().to_numpy(zero_copy_only=False), ends[:-1]) if len(ends) else []
        first = np.unique(ends // (8 * AT_ONCE), return_index=True)[1]
        yield from (values[start:stop] for start, stop in zip(first, [*first[1:], len(ends)]))


def check_length(source: str, samples: int) -> None:
    if samples > LONGEST:
        raise RulrayError(
            f"{source} has a snapshot of {samples:,} samples, and the limit is {LONGEST:,}. Cut it into shorter ones."
        )


def _waveforms(
    sheet: Sheet, layout: Layout, name: str, batches: Iterable[list[np.ndarray]]
) -> dict[str, np.ndarray | pa.Array]:
    settled, known = sheet.shown | layout.settled, geometry_of(layout.facts)
    rate = float(layout.sample_rate or settled.get("sample_rate") or 0)
    if not rate:
        raise RulrayError(
            f"{sheet.source} does not say how fast {name} was sampled. Give --sample-rate in Hz."
        )
    speed, shaft = speed_column(sheet.columns), None
    if speed and (speeds := Numbers(sheet, layout).read(speed, force=False)) is not None:
        shaft = in_hertz(speed, speeds.to_numpy(zero_copy_only=False))
    lines = fault_lines(layout, known, _units(sheet, layout), shaft)
    if lines and shaft is None and SHAFT not in known and SHAFT not in settled:
        raise RulrayError(
            f"{sheet.source}: fault orders need the shaft's speed. Give a column rpm, here or in --units."
        )

    samples, scale = int(settled.get(f"{name} samples", 0)), np.float32(layout.waveform_scale or 1)
    faults, parts, first = np.full(len(sheet.rows), "", object), [], 0
    for arrays in batches:
        lengths = np.array([len(array) for array in arrays])
        samples = samples or max(Counter(lengths[lengths > 0].tolist()).most_common(1), default=(0, 0))[0]
        if 0 < samples < SHORTEST:
            raise RulrayError(
                f"{sheet.source}: {name} has {samples} samples, and a waveform needs {SHORTEST}. "
                "If it is a curve, give --curve."
            )
        faults[first : first + len(arrays)] = np.select(
            [lengths == 0, lengths != samples], ["empty", "of another length"], ""
        )
        whole = np.flatnonzero((lengths == samples) & (lengths > 0))
        for rows in np.array_split(whole, len(whole) * samples // AT_ONCE + 1) if len(whole) else ():
            if len(rows):
                x = np.stack([arrays[row] for row in rows]).astype(np.float32, copy=False)
                parts.append(_measured(x, scale, rate, lines, first + rows, faults))
        first += len(arrays)
    # With no snapshot at all, a made-up one still gives the names.
    blank = _measured(
        np.zeros((1, 4 * SHORTEST), "f4"),
        scale,
        rate,
        dict.fromkeys(lines, np.ones(1)),
        np.zeros(1, int),
        np.zeros(1, object),
    )
    found = pd.concat(parts or [blank[:0]]).reindex(range(len(faults)))
    usual = float(
        settled.get(f"{name} rms") or np.nan_to_num(found.rms[(faults == "") & (found.rms > 0)].median())
    )
    still = (found.rms <= STANDSTILL * usual).to_numpy() | (False if shaft is None else shaft == 0)
    faults[still & np.isin(faults, ("", "clipped"))] = "taken at standstill"
    if samples and usual:
        sheet.shown.update({f"{name} samples": str(samples), f"{name} rms": f"{usual:.4g}"})
    for fault, count in Counter(faults[faults != ""].tolist()).items():
        sheet.notes.append(f"{name}: snapshots that are {fault} were read as missing ({count:,} rows)")
    found.loc[faults != ""] = np.nan
    return {f"{name}_{key}": pa.array(own, from_pandas=True) for key, own in found.items()}


def _measured(
    x: np.ndarray,
    scale: np.float32,
    rate: float,
    lines: dict[str, np.ndarray],
    rows: np.ndarray,
    faults: np.ndarray,
) -> pd.DataFrame:
    """The figures of some snapshots. Also notes the `faults` of these `rows`."""
    gaps = ~np.isfinite(x).all(1)
    x[gaps] = 0
    faults[rows] = np.select([gaps, vibration.are_clipped(x)], ["empty in part", "clipped"], "")
    with np.errstate(all="ignore"):
        figures, spectra = vibration.figures(
            x * scale, rate, {order: line[rows] for order, line in lines.items()}
        )
    figures["rms"][gaps] = np.nan
    return pd.DataFrame(figures | {SPECTRUM[1:]: pd.array(spectra, "str")}, rows)


def _units(sheet: Sheet, layout: Layout) -> np.ndarray:
    if unit := unit_column(sheet.source, list(sheet.columns), layout):
        return np.asarray(as_units(sheet, unit).to_numpy(zero_copy_only=False))
    return np.full(len(sheet.rows), named_unit(sheet, layout) or stem(sheet.source), object)


def _curves(name: str, batches: Iterable[list[np.ndarray]]) -> dict[str, np.ndarray]:
    """Each one's length, mean and extremes, and its mean in each of POINTS equal parts of its length."""
    found = []
    for curve in (np.asarray(array, float) for arrays in batches for array in arrays):
        place = np.flatnonzero(np.isfinite(curve))
        if not len(place):
            found.append(np.full(4 + POINTS, np.nan))
            continue
        values = np.interp(np.arange(len(curve)), place, curve[place])
        sums = np.interp(
            np.linspace(0, len(values), POINTS + 1), np.arange(len(values) + 1), np.append(0, values.cumsum())
        )
        found.append(
            np.append(
                [len(values), values.mean(), values.min(), values.max()], np.diff(sums) * POINTS / len(values)
            )
        )
    names = [*(f"{name}_{figure}" for figure in ("length", "mean", "min", "max")), *point_names(name)]
    return dict(zip(names, np.ascontiguousarray(np.reshape(found, (-1, len(names))).T)))
