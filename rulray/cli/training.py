"""rulray train, tune and finetune"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

import rulray
from rulray.cli import options
from rulray.cli.fleets import dropped_lines
from rulray.core.errors import some

if TYPE_CHECKING:
    from rulray.api.model import Model

Fleet = Annotated[str, typer.Argument(help="An imported fleet.")]
Output = Annotated[str, typer.Argument(metavar="MODEL", help="The folder to write.")]
Name = Annotated[str | None, typer.Option("--model", help="causal (default), dcnn, lstm, mlp or linear.")]
Cap = Annotated[float | None, typer.Option(help="The longest RUL to tell apart (default: no cap).")]
Workers = Annotated[int | None, typer.Option(help="Ray Train workers (default: by the fleet's size).")]
Config = Annotated[str | None, typer.Option(help="A TOML file of settings; flags win over it.")]
Epochs = Annotated[int | None, typer.Option(help="Passes over the fleet (default: from its size).")]
FalseAlarms = Annotated[
    float | None, typer.Option(help="Alerts without cause for each unit-year (default 0.5).")
]


def _answer(
    output: str, model: Model, as_json: bool, more: dict[str, Any] | None = None, text: str = ""
) -> None:
    facts, unit = model.training, model.clock.unit_name
    result = {
        "model": output,
        "id": model.id,
        "network": model.kind,
        "rests_on": model.rests_on,
        "pretrained_weight": model.pretrained_weight,
        "cap": model.cap,
        "rul_unit": unit,
        "sensors": model.columns.sensors,
        "conditions": len(model.scaler.conditions),
        "calibration_units": model.calibration_units,
        **{name: facts[name] for name in ("units", "failures", "censored", "dropped", "validation_rmse")},
        "against_age": facts["verdict"],
    }
    reach = f"cap {model.cap:g} {unit}" if model.settings.cap else f"sees {model.cap:g} {unit} ahead"
    covariates = model.predictor.covariates
    inputs = {
        "components": list(model.parts),
        "facts": [fact.name for fact in covariates.facts] + ["age_at_start"] * covariates.has_ages,
        "alarms": [code for codes in covariates.alarms for code in codes],
        "modes": sorted(
            {name for own in (model, *model.parts.values()) for name in own.predictor.basis.modes}
        ),
    }
    result |= {kind: names for kind, names in inputs.items() if names}
    lines = [
        f"{output}: {model.kind} model {model.id}" + (f", {reach}" if model.gives_rul else ""),
        "  learnt    from {failures:,} failures and {censored:,} censored lives of {units:,} units".format(
            **facts
        ).replace("from 1 failures", "from 1 failure"),
        *(f"  failure   {limit}" for limit in model.limits),
        *(
            f"  {kind.replace('components', 'parts'):<9} {some(names, 30)}"
            for kind, names in inputs.items()
            if names
        ),
        *dropped_lines(facts["dropped"]),
        f"  rests on  {model.rests_on}",
        f"  alerts    {_expectation(model)}",
    ]
    if facts["validation_rmse"] is not None and not facts["verdict"].get("top"):
        lines.append(
            f"  held out  RMSE {facts['validation_rmse']:.2f} {unit} on {model.calibration_units} units"
        )
    for name in model.parts or [""]:
        if model.of_part(name).gives_rul and not model.of_part(name).gives_interval:
            whose = f" of {name}" if name else ""
            lines.append(
                f"  warning   too few held-out failures{whose} to calibrate, so every interval runs from 0 to the cap"
            )
    options.answer(result | (more or {}), "\n".join(lines) + text + "\n" + facts["verdict"]["text"], as_json)


def _expectation(model: Model) -> str:
    assert model.normal
    if model.columns.no_sensors:
        return "none, since there are no sensors"
    given = {"its settings": len(model.normal.weights), "the rest of the fleet": model.compares_units}
    return "when a sensor strays from " + " and ".join(
        ["its own usual level", *filter(given.get, given)]
    ).replace(" and ", ", given ", 1)


def train(
    fleet: Fleet,
    output: Output,
    limit: options.Limit = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    model: Name = None,
    cap: Cap = None,
    seed: options.Seed = None,
    workers: Workers = None,
    epochs: Epochs = None,
    false_alarms: FalseAlarms = None,
    config: Config = None,
    address: options.Address = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Train and calibrate a model, from any number of failures."""
    trained = rulray.train(
        fleet, output=output, model=model, cap=cap, seed=seed, workers=workers, epochs=epochs, config=config,
        address=address, false_alarms=false_alarms, device=device, limit=limit, units=units, alarms=alarms,
    )  # fmt: skip
    _answer(output, trained, as_json)


def tune(
    fleet: Fleet,
    output: Output,
    trials: Annotated[int | None, typer.Option(min=1, help="The budget in trials (default 20).")] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Start no trial after this long.")] = None,
    model: Name = None,
    cap: Cap = None,
    seed: options.Seed = None,
    workers: Annotated[int | None, typer.Option(help="Ray Train workers for each trial (default 1).")] = None,
    epochs: Epochs = None,
    false_alarms: FalseAlarms = None,
    config: Config = None,
    limit: options.Limit = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    address: options.Address = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Search for better settings, and save the winner as a calibrated model."""
    from rulray.training.trials import spell

    tuned = rulray.tune(
        fleet, output=output, trials=trials, minutes=minutes, model=model, cap=cap, seed=seed, workers=workers,
        epochs=epochs, config=config, address=address, false_alarms=false_alarms, device=device,
        limit=limit, units=units, alarms=alarms,
    )  # fmt: skip
    found = dict(tuned.training["search"])
    states, params, number = (found.pop(key) for key in ("states", "params", "trial"))
    text = (
        f"\n  search    {sum(states.values())} trials: {', '.join(f'{n} {state}' for state, n in states.items())}"
        f"\n  winner    trial {number}: {spell(params)}"
        f"\n{found['text']}\nSee search.html, trials.parquet and best.toml in {output}."
    )
    more = {"trials": sum(states.values()), "states": states, "winner": params, "verdict": found}
    _answer(output, tuned, as_json, more, text)


def finetune(
    base: Annotated[str, typer.Argument(help="The model to start from; it is never changed.")],
    fleet: Fleet,
    output: Output,
    freeze: Annotated[
        str, typer.Option(help="Layers to keep as they are: none, body, or e.g. stem,blocks.0")
    ] = "none",
    new_head: Annotated[bool, typer.Option("--new-head", help="Start the last layers afresh.")] = False,
    cap: Annotated[
        float | None,
        typer.Option(help="The longest RUL to tell apart (default: as for the base)."),
    ] = None,
    seed: options.Seed = None,
    workers: Workers = None,
    epochs: Epochs = None,
    false_alarms: FalseAlarms = None,
    config: Config = None,
    limit: options.Limit = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    address: options.Address = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Adapt a model to a new fleet that has few failures."""
    model = rulray.finetune(
        base, fleet, output=output, freeze=freeze, new_head=new_head, cap=cap, seed=seed, workers=workers,
        epochs=epochs, config=config, address=address, false_alarms=false_alarms, device=device,
        limit=limit, units=units, alarms=alarms,
    )  # fmt: skip
    transfer = model.training["transfer"]
    text = "".join(
        f"\n  {kind:<9} {', '.join(transfer[kind])}" for kind in ("added", "missing") if transfer[kind]
    )
    text += "\n  compared  RMSE {base:.2f} base, {fine_tuned:.2f} fine-tuned, {from_scratch:.2f} from scratch\n".format(
        **transfer["rmse"]
    )
    text += {
        "fine_tuned": "Transfer helps. Saved the fine-tuned model, the best of the three on the held-out units.",
        "base": "Fine-tuning does not help here. Saved the base's weights, calibrated for this fleet.",
        "from_scratch": "Transfer does not help here. Saved the model from scratch, as `rulray train` makes it.",
    }[transfer["best"]]
    _answer(output, model, as_json, {"transfer": transfer}, text)
