"""Files that each hold one waveform or curve: text, WAV, NumPy, MATLAB or Parquet. Loading runs no code."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pyarrow import csv

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.readers.arrays import AT_ONCE, check_length, reduced
from rulray.readers.bearings import speed_column
from rulray.readers.cells import JSON
from rulray.readers.layout import Layout, listed
from rulray.readers.parquet import is_parquet, open_parquet
from rulray.readers.paths import named_unit, partitions, stem
from rulray.readers.sheet import Sheet, find, key
from rulray.readers.streams import encoding_of

LARGEST = 1 << 29  # bytes
HEAD = 1 << 13  # bytes, within which the numbers of a text file begin
_NUMBER = r"""\s*"?([-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|nan)?"?\s*"""
_CLOCK = r"(?:[-_.T ]?([0-2]\d)[-_.:h]?([0-5]\d)(?:[-_.:m]?([0-5]\d))?)?(?!\d)"
_DATED = (
    re.compile(rf"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01]){_CLOCK}"),
    re.compile(rf"(?<!\d)(\d\d)[-_.](\d\d)[-_.](20\d\d){_CLOCK}"),
)


@dataclass
class Snapshot:
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # none if the file is of something else
    time: str | None = None  # from a column
    rate: float | None = None


def is_snapshot(location: Location, layout: Layout) -> bool:
    """Whether the file is one snapshot. Otherwise it is a table, whose rows hold arrays or their figures."""
    if not layout.arrays or location.suffix in (*JSON, ".xlsx"):
        return False
    if location.suffix in (".csv", ".txt", ".tsv", ".wav", ".npy", ".mat") or not is_parquet(location):
        return True
    with open_parquet(location, layout) as file:
        return any(
            name and not file.holds_lists(name) for name in (find(file.names, each) for each in layout.arrays)
        )


def read_snapshots(
    files: Sequence[tuple[Location, int]], layout: Layout
) -> Iterator[tuple[list[int], Sheet]]:
    """Of files with their sizes: sheets with a row for each snapshot, and which files those are."""
    held: dict[int, Snapshot] = {}
    others: dict[str, list[int]] = {}
    seen, samples = set(), 0
    for index, (location, size) in enumerate(files):
        snapshot, unit = _load(location, size, layout), _unit_of(location, layout)
        if not snapshot.columns:
            others.setdefault(unit, []).append(index)
            continue
        if samples > 16 * AT_ONCE:
            yield list(held), (sheet := _sheet(files, held, layout))
            held, samples, layout = {}, 0, layout.having_seen(sheet.shown)
        held[index], samples = snapshot, samples + sum(map(len, snapshot.columns.values()))
        seen.add(unit)
    # A unit that has only other files stays in the fleet, with nothing read.
    held |= {own[0]: Snapshot() for unit, own in others.items() if unit not in seen}
    if held:
        sheet = _sheet(files, held, layout)
        if skipped := [index for own in others.values() for index in own]:
            kinds = sorted({re.sub(r"\d+", "#", files[index][0].name) for index in skipped})
            sheet.notes.append(
                f"files without {some(layout.arrays)} were skipped: {some(kinds, 3)} ({len(skipped):,} files)"
            )
        yield list(held), sheet


def _sheet(files: Sequence[tuple[Location, int]], held: dict[int, Snapshot], layout: Layout) -> Sheet:
    places, snapshots, empty = [files[index][0] for index in held], held.values(), np.empty(0, "f4")
    columns = {
        "unit": pa.array([_unit_of(place, layout) for place in places]),
        "time": pa.array([own.time or _time_of(place) for place, own in zip(places, snapshots)]),
    }
    for name in layout.arrays:
        arrays = [own.columns.get(name, empty) for own in snapshots]
        columns[name] = pa.LargeListArray.from_arrays(
            np.cumsum([0, *map(len, arrays)]), np.concatenate(arrays)
        )
    if speed := speed_column(name for own in snapshots for name in own.columns):
        columns[speed] = pa.array(
            [
                own.columns[speed].mean(dtype=float) if len(own.columns.get(speed, ())) else None
                for own in snapshots
            ],
            pa.float64(),
        )
    sheet = Sheet(str(places[0]), columns, np.ones(len(places), int))
    rate = float(layout.sample_rate or layout.settled.get("sample_rate") or 0)
    for place, own in zip(places, snapshots):
        rate = rate or own.rate or 0
        if own.rate and own.rate != rate:
            raise RulrayError(
                f"{place} was sampled at {own.rate:g} Hz, and the fleet at {rate:g}. Give files of one rate."
            )
    sheet.shown |= {"sample_rate": repr(rate)} if rate else {}
    return reduced(sheet, replace(layout, unit="unit", unit_pattern=None))


def _unit_of(location: Location, layout: Layout) -> str:
    named = named_unit(Sheet(location.url, {}, np.arange(0)), layout)
    return named or next(part for part in reversed(location.url.split("/")[:-1]) if "=" not in part)


def _time_of(location: Location) -> str:
    """The date and time in its name; or else the last number there, or its folder's date."""
    name = stem(location.url)
    if found := next(filter(None, (pattern.search(name) for pattern in _DATED)), None):
        return "{}-{}-{} {}:{}:{}".format(*found.groups("00"))
    if numbers := re.findall(r"\d+", name):
        return str(numbers[-1])
    if date := partitions(location.url).get("date"):
        return date
    raise RulrayError(
        f"{location}: its name holds no time and no number. "
        "Name it like 2026-03-04_10-30 or 17, or name a column with --time."
    )


def _load(location: Location, size: int, layout: Layout) -> Snapshot:
    if size > LARGEST:
        raise RulrayError(
            f"{location} has {size:,} bytes, and a snapshot may have {LARGEST:,}. Cut it into shorter ones."
        )
    content = location.read_bytes()
    if not content.strip():
        return Snapshot({name: np.empty(0, "f4") for name in layout.arrays})
    read = {".wav": _wav, ".npy": _npy, ".mat": _mat}.get(
        location.suffix, _parquet if content[:4] == b"PAR1" else _text
    )
    try:
        snapshot = read(content, layout)
    except RulrayError as error:
        raise RulrayError(f"{location} {error}") from error
    except Exception as error:  # each library has its own ways to say so
        cause = str(error).partition("\n")[0][:150]
        raise RulrayError(
            f"{location} cannot be read as a snapshot ({cause}). Save it again, or remove it."
        ) from error
    if not all(name in snapshot.columns for name in layout.arrays):
        return Snapshot()
    check_length(str(location), max(map(len, snapshot.columns.values())))
    return snapshot


def _wanted(names: Sequence[str], layout: Layout) -> dict[str, str]:
    """From the file's spelling to the fleet's."""
    speed = speed_column(names)
    return {own: name for name in layout.arrays if (own := find(names, name))} | (
        {speed: speed} if speed else {}
    )


def _names(count: int, layout: Layout) -> list[str]:
    """The names of so many columns with no header; none if the file is of something else."""
    names = listed(layout.columns) or layout.arrays
    if not layout.columns and len(names) != count:
        raise RulrayError(
            f"has {count} columns and no header. Name them all in order, as in --columns a,b,{names[0]}."
        )
    return names if len(names) == count else []


def _of_matrix(values: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
    if values.ndim > 2 or values.dtype.kind not in "fiu":
        raise ValueError(f"it holds {values.dtype} of the shape {values.shape}")
    values = np.atleast_2d(values)
    values = values.T if len(values) > values.shape[1] or not values.size else values
    names = _names(len(values), layout) if values.size else layout.arrays
    values = values if values.size else np.empty((len(names), 0))
    return {name: values[names.index(own)].astype("f4") for own, name in _wanted(names, layout).items()}


def _wav(content: bytes, layout: Layout) -> Snapshot:
    """The channels of a WAV file. Whole numbers become shares of full scale."""
    from scipy.io import wavfile

    with warnings.catch_warnings(action="ignore"):  # of a recorder's own chunks
        rate, values = wavfile.read(io.BytesIO(content))
    full = 2.0 ** (8 * values.itemsize - 1) if values.dtype.kind in "iu" else 1
    return Snapshot(_of_matrix(values / np.float32(full), layout), rate=float(rate))


def _npy(content: bytes, layout: Layout) -> Snapshot:
    return Snapshot(_of_matrix(np.load(io.BytesIO(content), allow_pickle=False), layout))


def _mat(content: bytes, layout: Layout) -> Snapshot:
    """Variables by their names, which may have a prefix as in `X097_DE_time`; or else its one matrix."""
    from scipy.io import loadmat

    if content.startswith(b"MATLAB 7.3"):
        raise RulrayError("is of MATLAB's version 7.3. Save it with -v7.")
    stored = loadmat(io.BytesIO(content))
    numbers = {
        name: own for name, own in stored.items() if isinstance(own, np.ndarray) and own.dtype.kind in "fiu"
    }
    named = {own: name for name in (*layout.arrays, "rpm") for own in numbers if key(own).endswith(key(name))}
    columns = {
        name: numbers[own].ravel().astype("f4")
        for own, name in (named | _wanted(list(numbers), layout)).items()
    }
    matrices = [own for own in numbers.values() if own.size > 1]
    if not any(name in columns for name in layout.arrays) and len(matrices) == 1:
        columns |= _of_matrix(matrices[0], layout)
    return Snapshot(columns)


def _of_table(table: pa.Table, layout: Layout) -> Snapshot:
    wanted, time = _wanted(table.column_names, layout), find(table.column_names, layout.time)
    columns = {name: table[own].cast(pa.float32(), safe=False).to_numpy() for own, name in wanted.items()}
    # A spreadsheet may leave empty rows at the end.
    end = max(
        (
            np.flatnonzero(~np.isnan(own)).max(initial=-1) + 1 if np.isnan(own[-1:]).any() else len(own)
            for own in columns.values()
        ),
        default=0,
    )
    return Snapshot(
        {name: own[:end] for name, own in columns.items()},
        str(table[time][0]) if time and len(table) else None,
    )


def _parquet(content: bytes, layout: Layout) -> Snapshot:
    import pyarrow.parquet as pq

    return _of_table(pq.read_table(pa.BufferReader(content), use_threads=False), layout)


def _has_begun(cells: list[str], header: list[str] | None) -> bool:
    """Whether this line is the first of the numbers.

    Below a header any number is data. A title may hold one too, but seldom as its last cell.
    """
    filled = [cell for cell in cells if cell]
    return any(re.fullmatch(_NUMBER, cell, re.I) for cell in (filled if header else filled[-1:]))


def _text(content: bytes, layout: Layout) -> Snapshot:
    """The channels of a text file. The numbers begin below any titles, header and row of measures."""
    if layout.encoding or not content[:HEAD].isascii() or b"\0" in content[:HEAD]:
        content = (
            content.decode(layout.encoding or encoding_of(content[:HEAD]))
            .lstrip("\ufeff")
            .replace("−", "-")
            .encode()
        )
    lines = content[:HEAD].decode(errors="replace").splitlines()
    last = next((line for line in reversed(lines[:-1] or lines) if line.strip()), "")
    mark = next(
        (mark for mark in ("\t", ";", ",", " ") if mark in last.strip(" ") and mark != layout.decimal), "\t"
    )
    if mark == " ":
        content = re.sub(rb"(?m)^ +| +(?=\r?$)| +(?= )", b"", content)
        lines = content[:HEAD].decode(errors="replace").splitlines()
    width, header, start = len(last.split() if mark == " " else last.split(mark)), None, len(lines)
    for number, line in enumerate(lines):
        cells = [cell.strip().strip('"') for cell in line.split(mark)]
        if _wanted(cells, layout) and len(cells) == width:
            header, start = cells, len(lines)
        elif len(cells) == width and _has_begun(cells, header):
            start = number
            break
    if header is None and start and not layout.columns and width != len(layout.arrays):
        return Snapshot()  # it has a header of other names, or no numbers
    names = header or _names(width, layout)
    wanted, time = list(_wanted(names, layout)), find(names, layout.time)
    if not wanted or start == len(lines):
        return Snapshot({name: np.empty(0, "f4") for name in _wanted(names, layout).values()})
    types = dict.fromkeys(wanted, pa.float32()) | ({time: pa.string()} if time else {})
    table = csv.read_csv(
        pa.BufferReader(content),
        csv.ReadOptions(use_threads=False, skip_rows=start, column_names=names, block_size=len(content) + 1),
        csv.ParseOptions(
            delimiter=mark, invalid_row_handler=lambda row: "error" if row.text.strip() else "skip"
        ),
        csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            decimal_point="," if mark != "," and "," in last else ".",
        ),
    )
    return _of_table(table, layout)
