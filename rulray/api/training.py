"""train, tune and finetune.

Each takes `readings`: an imported fleet, files of readings or a data frame. For the last two, `events` or
`run_to_failure` says how lives ended, if any did, and `settings` names the columns that set the operating condition.

`options` are the flags of the command and of `rulray import`, with underscores, and the settings of
docs/training.md. Besides those there are:

    units   facts about each unit, and `alarms`, error codes with times: each a frame or a file.
    output  where to save the model. An interrupted call then goes on from its checkpoints in OUTPUT.work.
    work    a folder for working files that all machines of a cluster reach, if there is no `output`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from rulray.api.model import Model, load_model, own_random_state
from rulray.core.errors import RulrayError
from rulray.core.settings import NAMES, TrainConfig, check_names, read_config
from rulray.core.storage import Location
from rulray.core.threads import thread_count
from rulray.engine.cluster import ON_RAY_FROM, connect
from rulray.engine.resources import READINGS_PER_WORKER
from rulray.fleet.source import Fleet, open_fleet
from rulray.models import model, store
from rulray.models.design import with_defaults
from rulray.pipelines import finetune as finetuning
from rulray.pipelines import recipe
from rulray.pipelines.importing import ImportOptions, import_fleet, names_in, with_limits
from rulray.pipelines.opening import Data, Place, open_readings, scratch_folder
from rulray.readers.config import make_layout
from rulray.readers.events import Orders
from rulray.readers.layout import OPTIONS, Layout
from rulray.training.space import check_search
from rulray.training.transfer import Adaptation, finetune_settings, frozen_parameters
from rulray.training.trials import SearchBudget


@dataclass(frozen=True)
class RunOptions:
    """The options that say where and on what a call runs."""

    config: Place | None = None
    output: Place | None = None
    work: Place | None = None
    address: str | None = None
    device: str = "auto"
    units: Data | None = None
    alarms: Data | None = None


def train(
    readings: Data, events: Orders | None = None, run_to_failure: bool = False, settings: Sequence[str] = (),
    **options: Any,
) -> Model:  # fmt: skip
    """Train and calibrate a model. One failure is enough; with none, it raises alerts and leaves RUL empty.

    >>> model = rulray.train(history, run_to_failure=True, settings=["speed", "load"], steps=50)
    >>> len(model.predict(today, horizon=30))
    10
    """
    call = TrainingCall(options | {"run_to_failure": run_to_failure, "settings": settings})
    with_defaults(call.config)
    return call.run(readings, events, lambda fleet, work: recipe.train(fleet, call.config, work, call.device))


def tune(
    readings: Data, events: Orders | None = None, run_to_failure: bool = False, settings: Sequence[str] = (), *,
    trials: int | None = None, minutes: float | None = None, search: dict[str, Any] | None = None, **options: Any,
) -> Model:  # fmt: skip
    """Search for better settings, and return the winner, calibrated. `search` is as the config file's table.

    >>> model = rulray.tune(fleet, trials=2, search={"channels": [8, 16]}, steps=40)
    >>> sum(model.training["search"]["states"].values())
    2
    """
    call = TrainingCall(options | {"run_to_failure": run_to_failure, "settings": settings})
    ranges, budget = search or call.search, SearchBudget(trials or (20 if minutes is None else None), minutes)
    with_defaults(call.config)
    check_search(ranges)

    def job(fleet: Fleet, work: Location) -> model.TrainedModel:
        from rulray.pipelines.tune import tune  # it imports Ray

        return tune(fleet, call.config, ranges, budget, work, call.device)

    return call.run(readings, events, job, needs_ray=True)


def finetune(
    base: Model | Place, readings: Data, events: Orders | None = None, run_to_failure: bool = False,
    settings: Sequence[str] = (), *, freeze: str | Sequence[str] = (), new_head: bool = False, **options: Any,
) -> Model:  # fmt: skip
    """Adapt a model to a new fleet that has few failures. The base is never changed.

    The result is the best on held-out units of the base's weights, the fine-tuned ones and a model from scratch.

    >>> adapted = rulray.finetune(model, fleet, freeze="body", steps=40)
    >>> sorted(adapted.training["transfer"]["rmse"])
    ['base', 'fine_tuned', 'from_scratch']
    """
    call = TrainingCall(options | {"run_to_failure": run_to_failure, "settings": settings})
    loaded, output = load_model(base), call.running.output
    if (
        output
        and loaded.location
        and f"{Location(output).resolved}/".startswith(f"{Location(loaded.location).resolved}/")
    ):
        raise RulrayError(f"{output} would change the base model. Choose another location.")
    config, adaptation = finetune_settings(loaded, call.config), Adaptation(names_in(freeze), new_head)
    frozen_parameters(loaded, adaptation.freeze)
    return call.run(
        readings,
        events,
        lambda fleet, work: finetuning.finetune(loaded, fleet, config, adaptation, work, call.device),
    )


class TrainingCall:
    """One call of train, tune or finetune, from its options to an imported fleet.

    Whatever can be refused without a cluster is refused before one starts.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        running = [field.name for field in fields(RunOptions)]
        check_names(options, [*NAMES, *OPTIONS, *running, *(field.name for field in fields(ImportOptions))])
        given = {name: value for name, value in options.items() if value is not None}
        self.running = RunOptions(**{name: given[name] for name in running if name in given})
        self.choices = ImportOptions.taken_from(given)
        file = os.fspath(self.running.config) if self.running.config else None
        self.layout = make_layout({name: given.get(name) for name in OPTIONS}, file)
        config, self.search = read_config(file)
        self.config: TrainConfig = config.changed(**{name: given.get(name) for name in NAMES})
        self.device = self.running.device

    @contextlib.contextmanager
    def imported(
        self, readings: Data, events: Orders | None, claim: Callable[[Location], None], needs_ray: bool
    ) -> Iterator[tuple[Fleet, Location]]:
        """The fleet and the folder for working files, with Ray running if it is needed. `claim` vets the output."""
        output = Location(self.running.output) if self.running.output else None
        if output and not output.is_local and output.url.count("/") < 3:
            raise RulrayError(f"{output} is a whole bucket. Give a folder in it, such as {output}/model.")
        if output:
            claim(output)
        with contextlib.ExitStack() as stack:
            stack.enter_context(own_random_state())
            scratch = stack.enter_context(
                scratch_folder(self.running.work or (output.parent.url if output else None))
            )
            fleet = open_readings(
                readings, events, self.layout, scratch, None, self.running.units, self.running.alarms
            )
            if fleet.manifest and replace(self.choices, run_to_failure=False, limit=()) != ImportOptions():
                raise RulrayError(
                    f"{fleet.name} is an imported fleet, whose columns are settled. Import it again."
                )
            limits = self.choices.limit if fleet.manifest else ()
            if fleet.manifest is None:
                stack.enter_context(connect(self.running.address, fleet.work >= ON_RAY_FROM))
                import_fleet(fleet, scratch / "fleet", self.choices)
                fleet = replace(open_fleet(str(scratch / "fleet"), Layout()), name=fleet.name)
            elif self.choices.run_to_failure:
                fleet = replace(fleet, run_to_failure=True)
            summary = fleet.imported.summary
            gains = summary["rows"] >= READINGS_PER_WORKER and thread_count() > 2
            large = (self.config.workers or 1 + gains) > 1
            stack.enter_context(
                connect(self.running.address, needs_ray or large or fleet.work >= ON_RAY_FROM)
            )
            fleet = (
                with_limits(fleet, limits, fleet.imported.columns, fleet.imported.clock) if limits else fleet
            )
            yield fleet, Location(f"{output}.work") if output else scratch / "work"

    def run(
        self, readings: Data, events: Orders | None, job: Callable[[Fleet, Location], model.TrainedModel],
        needs_ray: bool = False,
    ) -> Model:  # fmt: skip
        with self.imported(readings, events, store.claim, needs_ray) as (fleet, work):
            trained = Model.of(job(fleet, work))
            return store.save(trained, Location(self.running.output)) if self.running.output else trained
