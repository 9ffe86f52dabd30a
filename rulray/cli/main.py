"""The commands, and how they fail."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
import warnings
from collections import Counter

import typer

from rulray.cli import (
    demo,
    evaluating,
    fleets,
    forecast,
    lifetimes,
    pages,
    planning,
    proving,
    scoring,
    training,
)
from rulray.cli.progress import showing_progress
from rulray.core.errors import RulrayError

app = typer.Typer(
    help="Remaining useful life for every machine in a fleet. Every location is a local path or a URL such as s3://.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command("import")(fleets.import_)
for command in (
    pages.inspect,
    training.train,
    training.tune,
    training.finetune,
    scoring.score,
    scoring.nightly,
    evaluating.evaluate,
    proving.backtest,
    proving.audit,
    proving.retrain,
    proving.restore,
    pages.report,
    planning.plan,
    lifetimes.demand,
    lifetimes.lifetimes,
    forecast.forecast,
):
    app.command()(command)


def run(arguments: list[str]) -> int:
    """One command; returns its exit status. RULRAY_DEBUG=1 shows tracebacks."""
    try:
        _refuse_repeats(arguments)
        with showing_progress():
            app(arguments, prog_name="rulray")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(bool(stop.code))
    except Exception as error:
        if os.environ.get("RULRAY_DEBUG"):
            raise
        print(f"error: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


def _refuse_repeats(arguments: list[str]) -> None:
    """Refuse a flag that is given twice. Of a flag that takes one value, the parser would silently keep the last."""
    given = Counter(word.partition("=")[0] for word in arguments if word.startswith("--"))
    if repeated := {flag for flag, count in given.items() if count > 1}:
        command = getattr(typer.main.get_command(app), "commands", {}).get(arguments[0])
        for option in command.params if command else ():
            if (flags := repeated.intersection(option.opts)) and not (option.multiple or option.is_flag):
                raise RulrayError(
                    f"{flags.pop()} is given more than once, and takes one value. Give it once."
                )


def _explain(error: Exception) -> str:
    if isinstance(error, RulrayError):
        return str(error)
    lines = str(error).strip().splitlines() or [""]
    return (
        f"The run stopped on {type(error).__name__}: {lines[-1][:500]}\n"
        "Earlier outputs are whole. Run the command again; RULRAY_DEBUG=1 shows where it stopped."
    )


def main(*command: str) -> None:
    """Run the program's arguments as a command, and exit. `command` goes before the program's arguments."""
    if not os.environ.get("RULRAY_DEBUG"):
        warnings.simplefilter("ignore")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="replace")
    # So that being told to stop also stops the private Ray.
    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, a hang-up stays ignored
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    # Importing torch and pandas makes a million objects that stay. Looking for garbage among them, again and again
    # and once more at the end, takes a fifth of a small command's time.
    gc.set_threshold(100_000)
    # LightGBM loads scikit-learn if it is installed, which takes a second. No command needs it.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    status = run([*command, *sys.argv[1:]])
    if "triton" not in sys.modules:  # it would list what was not collected as leaks
        gc.freeze()
    sys.exit(status)
