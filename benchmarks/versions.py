"""This version's speed at everyday jobs against that of another checkout, in one run."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import commands, fleets, workloads
from benchmarks import turbofans as fans


def _save(rows, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(file, index=False)


def write_nights(data, folder, units, readings):
    """With noise, since a compressor would find the engines that repeat. It is rounded as the sensors are logged."""
    random, size = np.random.default_rng(0), 1_000_000 // readings
    logged = fans.frame(data, "train", "FD001").iloc[:, 2:]
    decimals = {name: next(n for n in range(9) if own.round(n).equals(own)) for name, own in logged.items()}

    def write(day, first, count, start, stop):
        rows = fleets.engines(data, first, count, start, stop).to_pandas()
        rows[list(logged)] += (
            0.1 * logged.std().to_numpy() * random.standard_normal((len(rows), len(decimals)))
        )
        date = (workloads.FIRST + pd.Timedelta(days=day)).date()
        _save(rows.round(decimals), folder / f"date={date}/{first}.parquet")

    for first in range(0, units, size):
        write(0, first, min(size, units - first), 0, readings)
    for day in range(1, workloads.NIGHTS + 2):
        write(day, 0, units, readings + day - 1, readings + day)


def write_inputs(data, folder):
    _save(fans.frame(data, "train", "FD001"), folder / "engines/logs/rows.parquet")
    write_nights(data, folder / "long", 20_000, 1000)
    write_nights(data, folder / "short", 200_000, 30)
    drives, events = (
        pd.read_parquet(data / "fleets/backblaze/readings.parquet"),
        data / "fleets/backblaze/events.csv",
    )
    drives, events = drives[pd.factorize(drives.unit)[0] % 8 == 0], pd.read_csv(events)
    plants = {"drives": (drives, events[events.unit.isin(drives.unit)])}
    for seed, (name, pumps) in enumerate({"pumps": 200, "plant": 5000}.items(), 1):
        plants[name] = commands.plant(commands.Shape(pumps, 200, 120), seed)
    for name, (rows, events) in plants.items():
        _save(rows, folder / f"{name}/logs/rows.parquet")
        events.to_csv(folder / f"{name}/events.csv", index=False)


def run(checkout, job, folder, scratch):
    scratch.mkdir(parents=True, exist_ok=True)
    line = [sys.executable, workloads.__file__, job, folder, scratch]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    done = subprocess.run(line, env=environment, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{job} failed in {checkout}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = fans.parser(__doc__)
    parser.add_argument("other", type=Path, help="a checkout of another version")
    parser.add_argument("--jobs", nargs="+", default=workloads.JOBS, choices=workloads.JOBS)
    parser.add_argument("--keep", type=Path, help="a folder for the inputs, which a later run uses again")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch, "inputs")).resolve()
        if not folder.exists():
            write_inputs(Path(given.data), folder)
        for job in given.jobs:
            ours = run(Path(__file__).parents[1], job, folder, Path(scratch, "ours"))
            theirs = run(given.other, job, folder, Path(scratch, "theirs"))
            rows += [(job, name, ours[name], theirs[name], theirs[name] / ours[name]) for name in ours]
            print(job, ours, theirs, file=sys.stderr, flush=True)
    table = pd.DataFrame(rows, columns=["Job", "Figure", "This version", "The other", "Gain"]).set_index(
        "Job"
    )
    print(fans.markdown(table.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.3g}")))


if __name__ == "__main__":
    main()
