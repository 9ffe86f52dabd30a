"""Local paths and any URL that fsspec knows, behind one small interface whose writes are atomic."""

from __future__ import annotations

import contextlib
import datetime as dt
import fcntl
import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa

from rulray.core.errors import RulrayError

DRAFT = ".rulray-draft"
UPLOAD_BYTES, READ_AHEAD = 64 << 20, 16 << 20
CLIENTS = ("botocore", "azure", "gcsfs", "google", "aiohttp")  # packages whose errors are the storage's
type Content = bytes | pa.Buffer


class MissingError(RulrayError):
    """Nothing is at the location."""


@dataclass(frozen=True)
class File:
    """A listed file. `version` changes whenever its content does."""

    location: Location
    size: int
    version: str
    modified: float


class Location:
    """A file or folder. It holds only the URL, so it can travel to workers and into records."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        url = os.fspath(url)
        scheme, remote, path = url.removeprefix("file://").partition("://")
        # Azure's URLs read container@account, so it takes a password to make credentials.
        if remote and ":" in path.split("/")[0].rpartition("@")[0]:
            raise RulrayError(
                f"A {scheme}:// URL cannot hold credentials. Use that storage's standard settings."
            )
        self.url = url.rstrip("/") if remote else os.path.abspath(os.path.expanduser(scheme))

    def __str__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        return f"Location({self.url!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return self.url.startswith(os.sep) or "://" not in self.url

    @property
    def resolved(self) -> str:
        """The URL with links followed, to tell whether two locations are one."""
        return os.path.realpath(self.url) if self.is_local else self.url

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    @property
    def parent(self) -> Location:
        return Location(self.url.rsplit("/", 1)[0] or "/")

    def below(self, folder: Location) -> str:
        """This location's path from `folder`."""
        return self.url.removeprefix(folder.url).lstrip("/")

    @property
    def filesystem(self) -> Any:
        """Its fsspec file system.

        Credentials and endpoints come from the storage's standard settings in the calling process.
        """
        if self.is_local:
            return fsspec.filesystem("file")
        scheme, _, path = self.url.partition("://")
        patience = {"config_kwargs": {"connect_timeout": 10}} if scheme == "s3" else {}
        try:
            # Azure's URLs can name the account. A cached listing would hide what other processes wrote.
            return fsspec.url_to_fs(f"{scheme}://{path.split('/')[0]}", use_listings_cache=False, **patience)[
                0
            ]
        except ImportError as error:
            raise RulrayError(f"{self}: the driver for {scheme}:// is not installed. {error}.") from error
        except ValueError as error:
            raise RulrayError(
                f"{self}: {error}. Give a local path, or an s3://, gs:// or az:// URL."
            ) from error

    @contextlib.contextmanager
    def doing(self, verb: str) -> Iterator[Any]:
        """Its file system, for a block whose failures become messages about this location."""
        try:
            yield self.filesystem
        except FileNotFoundError as error:
            raise MissingError(f"{self}: no such file, folder or bucket. Check the path.") from error
        except Exception as error:
            makers = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
            if not isinstance(error, OSError) and makers.isdisjoint(CLIENTS):
                raise
            remedy = (
                "the path, its permissions and free space"
                if self.is_local
                else "the credentials and the server"
            )
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise RulrayError(f"{self}: cannot {verb} it ({cause}). Check {remedy}.") from error

    def kind(self) -> str | None:
        """`file`, `directory`, or None if there is nothing here."""
        with self.doing("reach") as fs:
            try:
                if self.is_local:
                    return "directory" if Path(self.url).resolve(strict=True).is_dir() else "file"
                return str(fs.info(self.url)["type"])
            except (FileNotFoundError, NotADirectoryError):
                return None

    def exists(self) -> bool:
        return self.kind() is not None

    def files(self) -> list[File]:
        """Every file at or below this location, sorted; none if it does not exist."""
        with self.doing("list") as fs:
            if self.is_local:
                return [self._local_file(path) for path in sorted(self._walk())]
            listed, root = fs.find(self.url, detail=True), fs._strip_protocol(self.url)
            # For a file, Azure's driver gives only its name.
            found = sorted(listed.items()) if isinstance(listed, dict) else [(root, fs.info(self.url))]
        return [
            File(Location(self.url + key.removeprefix(root)), info["size"], *_version_and_time(info))
            for key, info in found
            if info["type"] == "file" and not key.endswith("/")
        ]

    def _walk(self) -> Iterator[str]:
        def fail(error: OSError) -> None:
            # A folder that cannot be listed must not pass for an empty one.
            if not isinstance(error, FileNotFoundError):
                raise error

        if os.path.isfile(self.url):
            yield self.url
            return
        for folder, _, names in os.walk(self.url, onerror=fail, followlinks=True):
            yield from (os.path.join(folder, name) for name in names)

    @staticmethod
    def _local_file(path: str) -> File:
        try:
            stat = os.stat(path)
        except FileNotFoundError:  # a broken link, or removed since the listing: reading it will say so
            return File(Location(path), 0, "", 0.0)
        # Copying tools can keep the modification time, but not the change time.
        return File(Location(path), stat.st_size, f"{stat.st_size}-{stat.st_ctime_ns}", stat.st_mtime)

    def read_bytes(self) -> bytes:
        with self.doing("read") as fs:
            return bytes(fs.cat_file(self.url))

    def read_buffer(self) -> pa.Buffer:
        """The content for Arrow; a local file is mapped, not copied."""
        if not self.is_local:
            return pa.py_buffer(self.read_bytes())
        with self.doing("read"), pa.memory_map(self.url) as mapped:
            return mapped.read_buffer()

    @contextlib.contextmanager
    def open(self, in_order: bool = False) -> Iterator[Any]:
        """A seekable binary file, for reading parts of it, or all of it `in_order`."""
        # Reading ahead would fetch up to 50 MB for each column of each row group.
        options = (
            {"cache_type": "readahead", "block_size": READ_AHEAD} if in_order else {"cache_type": "none"}
        )
        with (
            self.doing("read") as fs,
            pa.OSFile(self.url) if self.is_local else fs.open(self.url, **options) as file,
        ):
            yield file

    def read_json(self) -> Any:
        try:
            return json.loads(self.read_bytes())
        except ValueError as error:
            raise RulrayError(f"{self} is damaged: it is not JSON. Restore it or make it again.") from error

    def write_bytes(self, data: Content, *, durable: bool = True) -> None:
        """Replace the file's content.

        Readers see the earlier content or all of `data`. `durable` also outlasts a power cut.
        """
        with self.doing("write") as fs:
            if not self.is_local:
                self._upload(fs, data)
                return
            path = Path(self.url)
            path.parent.mkdir(parents=True, exist_ok=True)
            with (self.parent / f".{uuid.uuid4().hex}{DRAFT}").held() as draft:
                draft.write(data)
                draft.flush()
                if durable:
                    os.fsync(draft.fileno())
                os.replace(draft.name, path)

    @contextlib.contextmanager
    def held(self) -> Iterator[IO[bytes]]:
        """A new local draft, which no other run discards, and which goes with the block."""
        try:
            with open(self.url, "wb") as file:
                with contextlib.suppress(OSError):  # a file system may have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield file
        finally:
            Path(self.url).unlink(missing_ok=True)

    def discard_if_abandoned(self) -> None:
        """Remove this draft unless it is locked. Its writer holds a lock on it for as long as it lives."""
        with contextlib.suppress(OSError), open(self.url, "rb+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(self.url)

    def children(self) -> list[str]:
        """The names directly in this folder; none if it cannot be listed."""
        with contextlib.suppress(RulrayError), self.doing("list") as fs:
            return (
                os.listdir(self.url)
                if self.is_local
                else [Location(key).name for key in fs.ls(self.url, False)]
            )
        return []

    def _upload(self, fs: Any, data: Content) -> None:
        """Write to a remote file. A mapped buffer may be larger than memory, so it goes in parts."""
        if len(data) <= UPLOAD_BYTES:
            fs.pipe_file(self.url, bytes(data))
            return
        # Unlike leaving a `with` block, which commits what was written so far, a failure must leave nothing.
        file = fs.open(self.url, "wb", block_size=UPLOAD_BYTES, autocommit=False)
        try:
            for first in range(0, len(data), UPLOAD_BYTES):
                file.write(bytes(data[first : first + UPLOAD_BYTES]))
            file.close()
        except BaseException:
            file.discard()
            raise
        file.commit()

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1).encode())

    def move(self, target: Location) -> None:
        with self.doing("move") as fs:
            if self.is_local:
                os.makedirs(target.parent.url, exist_ok=True)
                os.replace(self.url, target.url)
            else:
                fs.cp_file(self.url, target.url)
                fs.rm_file(self.url)

    def remove(self) -> None:
        """Remove this file or folder, if it is there."""
        with contextlib.suppress(MissingError), self.doing("remove") as fs:
            if self.is_local:
                fs.rm(self.url, recursive=True)
            else:
                # By exact key: `rm` would read brackets and stars in a name as a pattern.
                for file in self.files():
                    fs.rm_file(file.location.url)


def _version_and_time(info: dict[str, Any]) -> tuple[str, float]:
    """A listed file's version and time of change, for which each fsspec driver has its own names."""
    stamp = next(filter(None, map(info.get, ("LastModified", "last_modified", "mtime", "created"))), 0.0)
    modified = stamp.timestamp() if isinstance(stamp, dt.datetime) else float(stamp)
    return info.get("ETag") or info.get("etag") or f"{info['size']}-{modified}", modified
