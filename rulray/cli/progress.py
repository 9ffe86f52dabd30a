"""rulray's log on stderr: a live display on a terminal, plain lines elsewhere."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from rulray.cli.options import say


class _Lines(logging.Handler):
    """Prints the log as plain lines, with one line of progress for each fifth of the work."""

    fifth = 0

    def emit(self, record: logging.LogRecord) -> None:
        fifth = int(5 * record.done) if hasattr(record, "done") else None
        if fifth != self.fifth:
            say(record.getMessage())
        self.fifth = self.fifth if fifth is None else fifth


class _Display(logging.Handler):
    """A leaderboard of trials above a bar for training."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        super().__init__()
        self.stack, self.live = stack, None

    def emit(self, record: Any) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if not hasattr(record, "done") and not hasattr(record, "leaders"):
            return say(record.getMessage())
        live: Any = self.live or self.stack.enter_context(
            Live(console=Console(stderr=True), redirect_stdout=False)
        )
        above = ProgressBar(1, record.done, 40) if hasattr(record, "done") else Text(record.leaders)
        live.update(Group(above, Text(record.getMessage())))
        self.live = live


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    log = logging.getLogger("rulray")
    with contextlib.ExitStack() as stack:
        handler = _Display(stack) if sys.stderr.isatty() else _Lines()
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        yield
