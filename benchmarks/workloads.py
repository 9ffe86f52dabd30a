"""Everyday jobs, timed through the public interface alone, so that any version of rulray can run them.

`python workloads.py JOB FOLDER SCRATCH` prints its figures as JSON. `versions` writes what FOLDER holds.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import rulray

FIRST, NIGHTS = pd.Timestamp("2025-01-01"), 9  # one night in nine writes the whole state again
PUMPS = ("--settings", "speed,load")


def seconds(job, *arguments, times=1, **options):
    took = []
    for _ in range(times):
        began = time.monotonic()
        job(*arguments, **options)
        took.append(time.monotonic() - began)
    return float(np.median(took))


def python(*words):
    subprocess.run([sys.executable, *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def command(*words):
    python("-m", "rulray", *words)


def model_of(name, folder, scratch, *options):
    """Trained briefly, since only its size matters here."""
    if not (path := scratch / name).exists():
        (scratch / "brief.toml").write_text("steps = 300\n")
        events = folder / f"{name}/events.csv"
        ends = ("--events", events) if events.exists() else ("--run-to-failure",)
        command("import", folder / f"{name}/logs", f"{path}-fleet", *ends, *options)
        command("train", f"{path}-fleet", path, "--config", scratch / "brief.toml")
    return path


def _nights(model, logs, table):
    dates = sorted(path.name.removeprefix("date=") for path in logs.glob("date=*"))
    took, sizes = [], []
    for date in dates:
        took.append(seconds(rulray.nightly, model, logs, table, date=date, return_rows=False))
        sizes.append(sum(file.stat().st_size for file in table.glob("_state/*/*")))
    return {"seconds": np.mean(took[-NIGHTS:]), "MB of state": np.mean(sizes[-NIGHTS:]) / 1e6}


def long_nights(folder, scratch):
    return _nights(model_of("engines", folder, scratch), folder / "long", scratch / "long")


def short_nights(folder, scratch):
    return _nights(model_of("engines", folder, scratch), folder / "short", scratch / "short")


def every_reading(folder, scratch):
    model = rulray.load_model(model_of("drives", folder, scratch))
    rows = pd.read_parquet(folder / "drives/logs")
    rows = rows[pd.factorize(rows.unit)[0] < 1000]
    model.predict(rows.head(100), every_reading=True)
    return {"microseconds a row": 1e6 * seconds(model.predict, rows, every_reading=True) / len(rows)}


def one_unit(folder, scratch):
    model, rows = (
        rulray.load_model(model_of("engines", folder, scratch)),
        pd.read_parquet(folder / "engines/logs"),
    )
    return {"milliseconds": 1e3 * seconds(model.predict, rows.head(150), times=200)}


def small_score(folder, scratch):
    line = ("score", model_of("engines", folder, scratch), folder / "engines/logs", scratch / "small")
    imports = seconds(python, "-c", "import torch, pandas, pyarrow", times=5)
    return {"times the imports of torch, pandas and pyarrow": seconds(command, *line, times=5) / imports}


def _plant(folder, scratch):
    logs = folder / "plant"
    return model_of("pumps", folder, scratch, *PUMPS), logs / "logs", "--events", logs / "events.csv"


def report(folder, scratch):
    date = (FIRST + pd.Timedelta(days=199)).date()
    return {
        "seconds": seconds(
            command, "report", *_plant(folder, scratch), scratch / "report.html", "--date", date
        )
    }


def evaluate(folder, scratch):
    return {"seconds": seconds(command, "evaluate", *_plant(folder, scratch))}


def backtest(folder, scratch):
    _, logs, *events = _plant(folder, scratch)
    command("import", logs, scratch / "plant", *events, *PUMPS)
    first, last = ((FIRST + pd.Timedelta(days=day)).date() for day in (150, 199))
    options = f"--from {first} --to {last} --every 7 --horizon 12 --retrain-every 1000".split()
    line = ("backtest", scratch / "plant", scratch / "replay", *options, "--config", scratch / "brief.toml")
    return {"seconds": seconds(command, *line)}


JOBS = {
    job.__name__: job
    for job in (long_nights, short_nights, every_reading, one_unit, small_score, report, evaluate, backtest)
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(JOBS[sys.argv[1]](*map(Path, sys.argv[2:]))))
