"""A GPU against the CPU, its captured step against the eager one, and training against the windowed recipe."""

import io
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import torch

import rulray
from benchmarks import fleets, peers
from benchmarks import turbofans as fans
from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.engine.cluster import connect
from rulray.fleet.source import open_fleet
from rulray.pipelines.importing import ImportOptions, import_fleet
from rulray.pipelines.recipe import Recipe
from rulray.readers.layout import Layout
from rulray.training.loop import Training


def task_of(data, folder, units, **settings):
    fleets.write_whole_units(data, f"{folder}/logs", units)
    choices = ImportOptions(fans.COLUMNS.settings, run_to_failure=True)
    import_fleet(open_fleet(f"{folder}/logs", Layout()), Location(f"{folder}/fleet"), choices)
    config = TrainConfig(cap=fans.CAP, **settings)
    return Recipe.of(open_fleet(f"{folder}/fleet", Layout()), Location(folder)).prepare("model", config)[""]


def against_the_cpu(given):
    readings, today = (fans.frame(given.data, kind, "FD001") for kind in ("train", "test"))
    model, test = fans.trained(readings, device=given.device, steps=given.steps), fans.lives_of(today)
    there, here = (rulray.score(model, today, device=device).rul for device in (given.device, "cpu"))
    rmse = fans.at_last_reading(model, test, fans.truth_of(given.data, "FD001", test))["rmse"]
    print(
        f"test RMSE {rmse:.2f}; scores differ from the CPU's by at most {(there - here).abs().max():.1e} cycles"
    )


def through_ray(given, folder):
    """A night, a search, fine-tuning and a network over windows."""
    readings, today = (fans.frame(given.data, kind, "FD001") for kind in ("train", "test"))
    options, seconds = {"device": given.device, "steps": given.steps}, {}
    today.to_parquet(f"{folder}/today.parquet")
    model = fans.trained(readings, **options)
    night = rulray.nightly(model, f"{folder}/today.parquet", f"{folder}/table", device=given.device)
    print(
        f"the night differs from the CPU's by at most {(night.rul - model.predict(today).rul).abs().max():.1e}"
    )
    fans.trained(readings, None, model, device=given.device, steps=100)
    fans.trained(readings, device=given.device, model="lstm", steps=100)
    tuned = rulray.tune(readings, None, True, fans.SETTINGS, trials=given.trials, cap=fans.CAP, **options)
    trials = pd.read_parquet(io.BytesIO(tuned.files["trials.parquet"]))
    seconds["a search"] = trials.elapsed.max() / len(trials)
    readings.to_parquet(f"{folder}/past.parquet")
    steps, began = (
        round(trials.trained_share.mean() * model.training["history"][-1]["steps"]),
        time.monotonic(),
    )
    call = f"rulray.train('{folder}/past.parquet', None, True, steps={steps}, device='{given.device}')"
    subprocess.run([sys.executable, "-c", f"import rulray; {call}"], check=True)
    seconds["a process for each, as long on average"] = time.monotonic() - began
    print("trials a minute:", {name: round(60 / own, 1) for name, own in seconds.items()})


def one_step(task, device):
    """Without dropout and noise, so that both ways must end with the same weights."""
    weights = []
    for capture in (False, device == "cuda"):
        training = Training(task, device)
        training.network.eval()
        training.learn.capture, batches = capture, list(training.batches(60, np.random.default_rng(0)))
        for index, batch in enumerate(batches):
            if index == 10:
                training.learn.parameters[0].cpu()  # waits for the device
                began = time.monotonic()
            training.learn(batch, 1e-3)
        weights.append(torch.cat([each.detach().cpu().flatten() for each in training.learn.parameters]))
        print(f"a step, {'captured' if capture else 'eager'}: {(time.monotonic() - began) * 20:.2f} ms")
    print(f"their weights differ by at most {(weights[0] - weights[1]).abs().max():.1e}")


def rows_a_second(task, logs, device):
    history = Training(task, device).run().history
    ours = (
        history[-1]["epoch"]
        * task.steps_per_epoch()
        * task.config.batch_size
        / sum(record["seconds"] for record in history)
    )
    lives = fans.lives_of(pd.read_parquet(logs).astype({"time": float}), True)
    z = np.nan_to_num(task.tracker.measure(lives).z)
    sizes = (256, 256, 1024, *[4096, 16_384, 65_536] * (device == "cuda"))  # the first warms the device
    theirs = max(peers.train_windowed_dcnn(z, lives, fans.CAP, 1, device, size, 50) for size in sizes)
    print(
        f"rows trained a second: {ours:,.0f}; the windowed recipe: {theirs:,.0f} ({ours / theirs:.1f} times)"
    )


def main():
    parser = fans.parser(__doc__)
    parser.add_argument("--device", default="gpu", choices=("gpu", "cpu"))
    parser.add_argument("--units", type=int, default=100_000)
    parser.add_argument("--steps", type=int, help="of the model that is compared with the CPU")
    parser.add_argument("--trials", type=int, default=32)
    given = parser.parse_args()
    device = "cuda" if given.device == "gpu" else "cpu"
    with tempfile.TemporaryDirectory() as folder, connect():
        against_the_cpu(given)
        one_step(task_of(given.data, f"{folder}/small", 100), device)
        large = task_of(given.data, f"{folder}/large", given.units, epochs=2)
        rows_a_second(large, f"{folder}/large/logs", device)
        through_ray(given, folder)


if __name__ == "__main__":
    main()
