"""The one way in which a fleet, a model or a night of a table replaces an earlier one."""

from __future__ import annotations

import contextlib
import re
import secrets
from collections.abc import Iterator, Mapping

from rulray.core.errors import RulrayError
from rulray.core.storage import Content, Location

UNFINISHED = "unfinished-import.tmp"
COMMIT_FILES = rf"_draft-[0-9a-f]{{12}}/.*|{re.escape(UNFINISHED)}"


class Commit:
    """A set of files that replaces a folder's earlier set, whole or not at all.

    New files have new names, and count only once the file that names them has been replaced.
    """

    def __init__(self, folder: Location, superseded: str) -> None:
        self.folder, self.tag = folder, secrets.token_hex(6)
        self.draft = folder / f"_draft-{self.tag}"  # for tasks to write to; Parquet readers skip this name
        pattern = f"{superseded}|{COMMIT_FILES}"
        self._earlier = {
            f.location for f in folder.files() if re.fullmatch(pattern, f.location.below(folder))
        }

    def publish(self, files: Mapping[str, Content], last: str = "") -> None:
        """Put the draft's files in place, then `files` in their order but for the `last`; then
        remove what they supersede."""
        drafts = {file.location: self.folder / file.location.below(self.draft) for file in self.draft.files()}
        if drafts:
            # Programs that read the whole folder know no manifest. This stops them while it holds two versions.
            (self.folder / UNFINISHED).write_bytes(b"rulray was stopped while writing here. Run it again.\n")
            self._earlier.add(self.folder / UNFINISHED)
        for draft, place in drafts.items():
            draft.move(place)
        for name in sorted(files, key=last.__eq__):
            (self.folder / name).write_bytes(files[name])
        spent = self._earlier - {*drafts.values(), *(self.folder / name for name in files)}
        in_use = {place.below(self.folder).partition("/")[0] for place in drafts.values()}
        for location in sorted(spent, key=lambda location: location.name == UNFINISHED):
            outermost = location.below(self.folder).partition("/")[0]
            (location if outermost in in_use else self.folder / outermost).remove()


@contextlib.contextmanager
def commit(folder: Location, superseded: str = "") -> Iterator[Commit]:
    """A Commit for the block, which replaces what `folder` holds.

    `superseded` matches the names of an earlier version's files. A failure leaves that version whole.
    """
    existed, pending = folder.exists(), Commit(folder, superseded)
    try:
        yield pending
    finally:
        with contextlib.suppress(RulrayError):  # the cause of a failure matters more than its litter
            pending.draft.remove()
            if not existed and not folder.files():
                folder.remove()
