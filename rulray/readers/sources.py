"""Which files a source names."""

from __future__ import annotations

import contextlib
import re
from fnmatch import fnmatchcase

from rulray.core.errors import RulrayError
from rulray.core.storage import File, Location

HIDDEN = ("_", ".", "~$")
NOT_DATA = (".md", ".json", ".crc", ".tmp", "thumbs.db", "desktop.ini", "_$folder$")
TABLE_LOG = re.compile(
    r"(.*?)/(?:(?P<Delta>_delta_log/.*)|(?P<Iceberg>metadata/[^/]*\.metadata\.json(?:\.gz)?)|(?P<Hudi>\.hoodie/.*))"
)
WILDCARD = re.compile(r"[*?\[]")


def find_files(source: str) -> list[File]:
    """The files of a file, a folder (at any depth) or a glob, sorted.

    Only what is plainly not data is skipped, so a file that cannot be read fails later, by name.
    """
    location = Location(source)
    # A path that exists is taken literally, even with brackets in its name.
    kind = location.kind()
    if kind == "file":
        return [file for file in location.files() if file.location == location]
    if kind is None and not WILDCARD.search(location.url):
        raise RulrayError(f"{location}: no such file or folder. Check the path.")
    folder, pattern = location, list[str]()
    while kind is None and WILDCARD.search(folder.url):
        folder, pattern = folder.parent, [folder.name, *pattern]
        kind = folder.kind()
    if folder.url == "s3:/":
        raise RulrayError(f"{location}: a bucket's name cannot hold a wildcard. Name one bucket.")
    listed = folder.files()
    found = [file for file in listed if _matches(file.location.below(folder).split("/"), pattern)]
    _refuse_tables(folder, listed, found)
    if not found:
        raise RulrayError(f"{location}: no data files found. Give CSV, TSV, Excel or Parquet files.")
    return sorted(found, key=lambda file: _in_counting_order(file.location.url))


def _in_counting_order(name: str) -> list[str | int]:
    """A sort key by which `export_9` comes before `export_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,30})", name))]


def _refuse_tables(folder: Location, listed: list[File], found: list[File]) -> None:
    """Refuse a Delta, Iceberg or similar table.

    A table format keeps removed and rewritten files beside the live ones, and only its log tells which.
    """
    urls = [file.location.url for file in listed]
    while "=" in folder.name or folder.name == "data":  # a part of a table
        folder = folder.parent
        for log in ("_delta_log", "metadata", ".hoodie"):
            with contextlib.suppress(RulrayError):  # the user need not be allowed to look above the source
                urls += [file.location.url for file in (folder / log).files()]
    tables = {(match[1], match.lastgroup) for url in urls if (match := TABLE_LOG.fullmatch(url))}
    for root, kind in sorted(tables):
        if any(file.location.url.startswith(root + "/") for file in found):
            raise RulrayError(
                f"{root} is a table in the {kind} format, whose folder also holds rows that were removed. "
                "Export its current rows as plain Parquet files, and give those."
            )


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether the path is, or lies below, something that the pattern names."""
    if not pattern:
        return not any(part.startswith(HIDDEN) for part in parts) and (not parts or _is_data(parts[-1]))
    if not parts:
        return False
    name, wanted = parts[0], pattern[0]
    visible = not name.startswith(HIDDEN) or wanted.startswith(HIDDEN)
    if wanted == "**":
        return _matches(parts, pattern[1:]) or (visible and _matches(parts[1:], pattern))
    fits = visible and fnmatchcase(name, wanted) and (len(parts) > 1 or _is_data(name))
    return fits and _matches(parts[1:], pattern[1:])


def _is_data(name: str) -> bool:
    return not (name.lower().endswith(NOT_DATA) or name.lower().startswith("readme"))
