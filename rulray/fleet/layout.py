"""How a user's log files are laid out."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """What the user said about the files; None leaves the choice to the reader. Names ignore letter case."""

    format: str | None = None  # `cmapss`, or None to go by the file's suffix
    unit: str | None = None  # the unit's column; without one, the file's name is the unit
    time: str | None = None  # the time column, or `DATE,TIME` for two columns
    tag: str | None = None  # long files: the column that names the sensor
    value: str | None = None  # long files: the column that holds the reading
    timezone: str | None = None  # the zone of timestamps that carry none
    date_order: str | None = None  # `dmy`, `mdy` or `ymd`, where dates read two ways
    decimal: str | None = None  # `.` or `,`, where numbers read two ways
    sheet: str | None = None  # the Excel sheet
