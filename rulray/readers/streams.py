"""A file as a stream of text: unpacked, decoded, and in blocks of whole rows."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from pyarrow import ArrowInvalid

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location

MAX_TEXT_BYTES = 4_000_000_000
BLOCK = 8 << 20
UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".gzip": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DAMAGE = (OSError, EOFError, RuntimeError, ArrowInvalid, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def check_size(location: Location, size: int, limit: int) -> None:
    if size > limit:
        raise RulrayError(
            f"{location} is above {limit // 10**6:,} MB, the limit for one file of its kind. "
            "Split it, or save it as Parquet."
        )


def empty(source: object) -> RulrayError:
    return RulrayError(f"{source} is empty. Export it again, or remove it.")


def text_blocks(location: Location, encoding: str | None) -> Iterator[str]:
    """The file's text, about BLOCK characters at a time, with every line ending as a newline."""
    with _unpacked(location) as file:
        head = file.read(BLOCK)
        if not head.strip():
            raise empty(location)
        encoding = encoding or encoding_of(head)
        file.seek(0)
        text, size = io.TextIOWrapper(file, encoding), 0
        try:
            while block := text.read(BLOCK if len(head) == BLOCK else -1) + text.readline(BLOCK):
                # A quoted cell can span lines.
                quotes, lines = block.count('"'), [block]
                while quotes % 2 and len(lines) < 1000 and (line := text.readline(BLOCK)):
                    quotes += line.count('"')
                    lines.append(line)
                block = "".join(lines)
                if "\0" in block:
                    raise RulrayError(
                        f"{location} is damaged or not a table: it holds NUL bytes. Export it again as CSV."
                    )
                size += len(block)
                check_size(location, size, MAX_TEXT_BYTES)
                yield block.replace("\ufeff", "").removesuffix("\x1a")
        except UnicodeError as error:
            raise RulrayError(
                f"{location} is not {encoding} text throughout. Save it as CSV UTF-8. Or give --encoding."
            ) from error


def encoding_of(head: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    if len(head) == BLOCK:  # an even length at a line's end cuts no character in two
        head = head[: (head.rfind(b"\n") + 1) & ~1]
    return UnicodeDammit(head, user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding or "utf-8"


@contextlib.contextmanager
def _unpacked(location: Location) -> Iterator[IO[bytes]]:
    with location.open(in_order=True) as file:
        size = file.seek(0, io.SEEK_END)
        check_size(location, size, MAX_TEXT_BYTES)
        file.seek(0)
        try:
            if location.suffix != ".zip":
                yield UNPACKERS.get(location.suffix, lambda same: same)(file)
                return
            archive = zipfile.ZipFile(file)
            names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
            if len(names) != 1 or not names[0].lower().endswith((".csv", ".tsv", ".txt")):
                raise RulrayError(
                    f"{location} is a zip archive of {some(names) or 'nothing'}, not of one text file. "
                    "Unpack it, and give the folder."
                )
            yield archive.open(names[0])
        except DAMAGE as error:
            if isinstance(error, OSError) and error.errno:  # the disk or the network, which `open` reports
                raise
            raise RulrayError(f"{location} is damaged or cut short ({error}). Copy it again.") from error
