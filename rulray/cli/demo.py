"""rulray demo"""

from __future__ import annotations

from typing import Annotated

import typer

import rulray
from rulray.cli import options

STEPS = 700  # of training: enough for pumps, and quick
FILES = r"(history|today)\.parquet|truth\.csv|report\.html|demo\.json|(fleet|model|model\.work|table)/.*"


def demo(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Where to write everything.")],
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Run the whole job on a simulated fleet of pumps: import, train, score, evaluate, report."""
    from rulray.cli import fleets, scoring
    from rulray.core.outputs import claim_folder
    from rulray.core.storage import Location
    from rulray.fleet.simulator import SETTINGS, simulate

    root = Location(folder)
    claim_folder(root, "a demo", FILES if (root / "demo.json").exists() else "")
    (root / "demo.json").write_json({"format": "rulray demo"})
    running = simulate(60, seed=2, running=True)
    (root / "history.parquet").write_bytes(simulate(80, seed=1, prefix="H-").readings.to_parquet())
    (root / "today.parquet").write_bytes(running.readings.to_parquet())
    (root / "truth.csv").write_bytes(running.truth[["unit", "rul"]].to_csv(index=False).encode())

    history, today = str(root / "history.parquet"), str(root / "today.parquet")
    imported = rulray.import_fleet(history, str(root / "fleet"), settings=SETTINGS, run_to_failure=True)
    options.say(fleets.describe("fleet", imported))
    model = rulray.train(str(root / "fleet"), output=str(root / "model"), steps=STEPS, address=address)
    rows = rulray.score(model, today, str(root / "table"), horizon=30, explain=True, address=address)
    options.say(scoring.describe("table", rows.attrs["run"]))
    figures = rulray.evaluate(model, today, truth=str(root / "truth.csv"), address=address)
    rulray.report(model, today, str(root / "report.html"), address=address)

    columns = ["unit", "rul", "rul_low", "rul_high", "status", "top_sensors"]
    urgent = rows.nsmallest(5, "rul_low")[columns]
    text = (
        f"\nMost at risk, in cycles:\n{urgent.to_string(index=False, float_format='%.0f')}\n\n"
        f"Against the simulator's truth: RMSE {figures['rmse']:.1f} cycles, and the 90% intervals cover "
        f"{figures['coverage']:.0%}.\nOpen {folder}/report.html"
    )
    outputs = {name.split(".")[0]: str(root / name) for name in ("fleet", "model", "table", "report.html")}
    options.answer(outputs | {name: figures[name] for name in ("units", "rmse", "coverage")}, text, as_json)
