"""NASA's C-MAPSS layout: 26 columns separated by spaces, and no header."""

from rulray.fleet.reading.sheet import Sheet
from rulray.fleet.reading.text import parse_text, read_text
from rulray.storage import Location

SETTINGS = ("setting_1", "setting_2", "setting_3")
SENSORS = tuple(f"sensor_{number}" for number in range(1, 22))


def read_cmapss(location: Location) -> Sheet:
    return parse_text(str(location), read_text(location), (), ["unit", "time", *SETTINGS, *SENSORS])
