"""Tables for people, written in the format that the file's suffix names. Users' text stays text."""

from __future__ import annotations

import io

import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.outputs import claim_file
from rulray.core.storage import Location

SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".parquet")  # any other name gets CSV, but for these:
NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".pdf", ".html", ".gz", ".zip")
MOST_EXCEL_ROWS = 1_048_575
_FORMULA = r"([=+\-@\t\r])"


def is_sheet(location: Location) -> bool:
    """Whether it names one file. A folder of Parquet files may well be called `rul.parquet`."""
    named = location.suffix in (*SUFFIXES, *NOT_WRITTEN) and location.suffix != ".parquet"
    return named and location.kind() != "directory"


def claim_sheet(file: Location, what: str, columns: tuple[str, ...]) -> None:
    """Refuse `file` if it exists and lacks one of the `columns` that mark `what`, such as `a plan`."""
    if file.suffix in NOT_WRITTEN:
        raise RulrayError(f"{file}: {what} cannot be written as {file.suffix}. Use {', '.join(SUFFIXES)}.")

    def is_ours(content: bytes) -> bool:
        try:
            return set(columns) <= set(_parse(file.suffix, content, 0))
        except Exception:  # each parser has errors of its own
            return False

    claim_file(file, what, is_ours)


def read_sheet(file: Location) -> pd.DataFrame:
    """The frame that `write_sheet` wrote to `file`. Raises ValueError if it is something else."""
    content = file.read_bytes()
    try:
        return _parse(file.suffix, content)
    except Exception as error:
        raise ValueError(file) from error


def _parse(suffix: str, content: bytes, rows: int | None = None) -> pd.DataFrame:
    source, as_text = io.BytesIO(content), {"dtype": str, "keep_default_na": False, "nrows": rows}
    if suffix == ".parquet":
        return pd.read_parquet(source)
    if suffix == ".json":
        return pd.read_json(source, dtype=False)
    if suffix == ".xlsx":
        return pd.read_excel(source, engine="calamine", **as_text)
    frame = pd.read_csv(source, sep="\t" if suffix == ".tsv" else ",", **as_text)
    return frame.replace(f"^'{_FORMULA}", r"\1", regex=True)


def write_sheet(file: Location, frame: pd.DataFrame) -> None:
    if file.suffix == ".parquet":
        content = frame.to_parquet(index=False)
    elif file.suffix == ".json":
        content = frame.to_json(orient="records", date_format="iso").encode()
    elif file.suffix == ".xlsx":
        content = _workbook(file, frame)
    else:
        content = spreadsheet_csv(frame, "\t" if file.suffix == ".tsv" else ",")
    file.write_bytes(content)


def _workbook(file: Location, frame: pd.DataFrame) -> bytes:
    from xlsxwriter.worksheet import Worksheet

    if len(frame) > MOST_EXCEL_ROWS:
        raise RulrayError(
            f"{file}: Excel holds {MOST_EXCEL_ROWS:,} rows, and this has {len(frame):,}. Use .csv."
        )
    zoned = {
        name: frame[name].astype("str") for name in frame.select_dtypes("datetimetz")
    }  # Excel has no zones
    content = io.BytesIO()
    with pd.ExcelWriter(content, "xlsxwriter") as book:
        sheet = book.book.add_worksheet("rulray")
        # Otherwise text that looks like a formula or a link would become one.
        sheet.add_write_handler(str, lambda *cell: Worksheet.write_string(*cell) if cell[3] else 0)
        frame.assign(**zoned).to_excel(book, sheet_name="rulray", index=False, freeze_panes=(1, 1))
        sheet.set_column(0, frame.shape[1], 18)
    return content.getvalue()


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with an apostrophe before any text that a spreadsheet would run, such as `=A1`."""
    texts = frame.select_dtypes(["str", "object"]).drop(columns="time", errors="ignore")
    names = [name for name in texts if pd.api.types.infer_dtype(texts[name]) == "string"]
    return frame.assign(
        **{name: texts[name].str.replace(f"^{_FORMULA}", r"'\1", regex=True) for name in names}
    )


def spreadsheet_csv(frame: pd.DataFrame, separator: str = ",") -> bytes:
    # The csv module quotes only the characters of its line ending, and a spreadsheet ends a row at either.
    text = without_formulas(frame).to_csv(
        sep=separator, index=False, float_format="%.12g", lineterminator="\r\n"
    )
    parts = text.split('"')
    parts[::2] = [unquoted.replace("\r\n", "\n") for unquoted in parts[::2]]
    return '"'.join(parts).encode()
