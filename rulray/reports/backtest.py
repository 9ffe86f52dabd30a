"""The data of the page about a backtest or an audit."""

from __future__ import annotations

from typing import Any

from rulray.core.plain import plain
from rulray.reports.page import render

SAID = ("date", "life_left", "risk", "rul", "rul_low", "rul_high", "cap")


def backtest_page(title: str, result: dict[str, Any]) -> bytes:
    """The page as HTML. What was said goes in as rows without names, which keeps the page under 10 MB."""
    failures = [
        failure | {"said": [[said[name] for name in SAID] for said in failure["said"]]}
        for failure in result.get("each_failure", ())
    ]
    return render("backtest.js", title, plain(result | {"each_failure": failures}), ["list.js"])
