"""Training progress on stderr: a bar on a terminal, plain lines in a log."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def training_progress() -> Iterator[Callable[[dict[str, Any]], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console, shown = Console(stderr=True), [-1]
    columns = ("training", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task("preparing", total=None)

        def show(record: dict[str, Any]) -> None:
            text = f"validation RMSE {record['validation_rmse']:.2f}"
            bar.update(task, completed=record["step"], total=record["steps"], description=text)
            fifth = 5 * record["step"] // record["steps"]
            if not console.is_terminal and fifth > shown[0]:
                shown[0] = fifth
                console.print(
                    f"training: step {record['step']} of {record['steps']}, {text}", highlight=False
                )

        yield show
