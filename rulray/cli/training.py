"""rulray train, tune and finetune"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from rulray.cli import options
from rulray.cli.fleets import dropped_lines
from rulray.cli.progress import training_progress

if TYPE_CHECKING:
    from rulray.fleet.source import Source
    from rulray.models.model import Model
    from rulray.storage import Location

Fleet = Annotated[str, typer.Argument(help="An imported fleet.")]
Output = Annotated[str, typer.Argument(metavar="MODEL", help="The folder to write.")]
Name = Annotated[str | None, typer.Option("--model", help="causal (default), dcnn, lstm, mlp or linear.")]
Cap = Annotated[float | None, typer.Option(help="The longest RUL to tell apart (default: from the lives).")]
Workers = Annotated[int | None, typer.Option(help="Ray Train workers (default: one per GPU).")]
Config = Annotated[str | None, typer.Option(help="A TOML file of settings; flags win over it.")]
Epochs = Annotated[int | None, typer.Option(help="Passes over the fleet (default: from its size).")]


def _open(fleet: str, output: str) -> tuple[Source, Location]:
    """Whatever can be refused without a cluster is refused before one starts."""
    from rulray.fleet.layout import Layout
    from rulray.fleet.source import open_source
    from rulray.models import store
    from rulray.storage import Location
    from rulray.training.folds import check_failures

    source = open_source(fleet, Layout())
    check_failures(source.imported.summary["failures"], fleet)
    store.claim(Location(output))
    return source, Location(output)


def _answer(
    output: str, model: Model, as_json: bool, more: dict[str, Any] | None = None, text: str = ""
) -> None:
    facts, unit = model.training, model.clock.unit_name
    result = {
        "model": output,
        "id": model.id,
        "network": model.design.model,
        "cap": model.cap,
        "rul_unit": unit,
        "sensors": model.columns.sensors,
        "conditions": len(model.scaler.conditions),
        "calibration_units": model.calibration.units,
        **{name: facts[name] for name in ("units", "failures", "censored", "dropped", "validation_rmse")},
    }
    lines = [
        f"{output}: {model.design.model} model {model.id}, cap {model.cap:g} {unit}",
        "  learnt    from {failures:,} failures and {censored:,} censored lives of {units:,} units".format(
            **facts
        ),
        *dropped_lines(facts["dropped"]),
        f"  held out  RMSE {facts['validation_rmse']:.2f} {unit} on {model.calibration.units} units",
    ]
    if not model.calibration.is_informed:
        lines.append(
            "  warning   too few held-out failures to calibrate, so every interval runs from 0 to the cap"
        )
    options.answer(result | (more or {}), "\n".join(lines) + text, as_json)


def train(
    fleet: Fleet,
    output: Output,
    model: Name = None,
    cap: Cap = None,
    seed: options.Seed = None,
    workers: Workers = None,
    epochs: Epochs = None,
    config: Config = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Train and calibrate a model."""
    from rulray.cluster.runtime import connect
    from rulray.settings import read_config

    settings = read_config(config)[0].changed(model=model, cap=cap, seed=seed, workers=workers, epochs=epochs)
    source, location = _open(fleet, output)
    with connect(address), training_progress() as progress:
        from rulray.cluster.train import train

        trained = train(source, location, settings, progress)
    _answer(output, trained, as_json)
