"""Seconds and peak memory of every command and Python call, on simulated plants of awkward shapes."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import rulray
from benchmarks import fleets
from benchmarks.plant import START
from benchmarks.turbofans import markdown
from drill.servers import BUCKET, S3Server, aws_settings
from rulray.core.storage import Location
from rulray.fleet.simulator import simulate

STEPS = 300  # of every training, so that the rest of its command shows


@dataclass(frozen=True)
class Shape:
    pumps: int
    readings: int  # of each
    life: int
    step: str = "D"
    more_sensors: int = 0
    files: str = "one"  # or `csv`, one for each pump; or `daily`, on S3
    whole: bool = False  # also runs the commands that train several models


SHAPES = {
    "small": Shape(100, 400, 120, whole=True),
    "short units": Shape(200_000, 30, 25),
    "long units": Shape(6, 500_000, 60_000, "min"),
    "500 sensors": Shape(100, 600, 200, more_sensors=492),
    "CSV files": Shape(5000, 200, 120, files="csv", whole=True),
    "S3": Shape(5000, 200, 120, files="daily"),
}


def plant(shape, seed):
    """Readings and failures of pumps that are as good as new after each."""
    each = int(2 + 1.5 * shape.readings / shape.life)
    rows = simulate(shape.pumps * each, seed, life=shape.life).readings
    life = pd.factorize(rows.unit)[0]
    names = pd.Series([f"P-{number:06d}" for number in range(shape.pumps)], dtype="str")
    step, failed = pd.Series(life).groupby(life // each).cumcount(), np.diff(life, append=-1) != 0
    rows = rows.assign(unit=names.array.take(life // each), time=START + pd.to_timedelta(step, shape.step))
    rows, failed = (table[step < shape.readings] for table in (rows, failed))
    noise = np.random.default_rng(seed).normal(50, 2, (len(rows), shape.more_sensors)).round(2)
    rows = rows.join(pd.DataFrame(noise, rows.index).add_prefix("tag_"))
    return rows.round(dict.fromkeys(rows.columns[2:], 3)), rows.loc[failed, ["unit", "time"]].assign(
        event="failure"
    )


def write(shape, seed, root):
    """`root/logs` and `root/events.csv`. The last day has a folder of its own. Returns the first and last day."""
    rows, events = plant(shape, seed)
    (root / "events.csv").write_bytes(events.to_csv(index=False).encode())
    day = rows.time.dt.floor("D")
    first, last = day.min(), day.max()
    if shape.files == "csv":
        for name, own in rows[day < last].groupby("unit"):
            (root / f"logs/{name}.csv").write_bytes(own.to_csv(index=False).encode(), durable=False)
    elif shape.files == "one":
        (root / "logs/history.parquet").write_bytes(
            rows[day < last].to_parquet(index=False, row_group_size=1 << 18)
        )
    for date, own in rows[(day == last) | (shape.files == "daily")].groupby(day):
        (root / f"logs/date={date.date()}/rows.parquet").write_bytes(own.to_parquet(index=False))
    return first, last


def commands(shape, root, config):
    write(shape, 1, root / "past")
    first, last = write(shape, 2, root / "now")
    now, horizon = f"{root}/now/logs --events {root}/now/events.csv", shape.life // 10
    eve, middle = (last - pd.Timedelta(days=1)).date(), first + (last - first) * 3 / 4
    lines = {
        "import": f"import {root}/past/logs {root}/fleet --events {root}/past/events.csv --settings speed,load",
        "inspect": f"inspect {root}/fleet {root}/inspection.html",
        "train": f"train {root}/fleet {root}/model --config {config}",
        "evaluate": f"evaluate {root}/model {now}",
        "score": f"score {root}/model {now} {root}/table --date {last.date()}",
        "nightly, the first": f"nightly {root}/model {now} {root}/nights --date {eve}",
        "nightly, the next": f"nightly {root}/model {now} {root}/nights --date {last.date()}",
        "report": f"report {root}/model {now} {root}/report.html --date {last.date()}",
        "plan": f"plan {root}/table {root}/plan.csv",
        "audit": f"audit {root}/nights --events {root}/now/events.csv",
    }
    if not shape.whole:
        return lines
    write(replace(shape, life=shape.life // 2), 3, root / "harsher")  # so that the challenger wins
    period = f"--from {middle.date()} --to {last.date()} --every 7 --horizon {horizon}"
    lines |= {
        "forecast": f"forecast {root}/fleet {root}/wear.csv --horizon {horizon} --sensor vibration",
        "finetune": f"finetune {root}/model {root}/fleet {root}/tuned --config {config}",
        "tune, 8 trials": f"tune {root}/fleet {root}/best --trials 8 --config {config}",
        "backtest": f"backtest {root}/fleet {root}/replay {period} --retrain-every 1000 --config {config}",
        "retrain": f"retrain {root}/model {root}/harsher/logs --events {root}/harsher/events.csv",
        "restore": f"restore {root}/model",
    }
    return lines | ({"demo": f"demo {root}/demo"} if shape == SHAPES["small"] else {})


def timed(line):
    with fleets.measured(own=False) as took:
        done = subprocess.run([sys.executable, "-m", "rulray", *line.split()], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"rulray {line}\n{done.stderr}")
    return f"{took.seconds:.1f} ({took.megabytes:,.0f})"


def calls(shape, root):
    """In this process, which has its imports behind it."""
    (rows, events), model = plant(shape, 2), rulray.load_model(f"{root}/model")
    unit = rows[rows.unit == rows.unit.iloc[0]].head(shape.life // 2)
    jobs = {
        "load_model": lambda: rulray.load_model(f"{root}/model"),
        "predict, one unit": lambda: model.predict(unit),
        "predict, all units": lambda: model.predict(rows, events=events),
        "score, a frame": lambda: rulray.score(model, rows, events=events),
    }
    for name, job in jobs.items():
        seconds = []
        while not seconds or (sum(seconds) < 1 and len(seconds) < 50):
            began = time.monotonic()
            job()
            seconds.append(time.monotonic() - began)
        yield name, f"{np.median(seconds):.2g}"


@contextlib.contextmanager
def place(shape, folder):
    if shape.files != "daily":
        yield Location(folder)
        return
    server = S3Server(f"{folder}/s3")
    os.environ.update(aws_settings(server.port))
    try:
        server.start()
        yield Location(f"s3://{BUCKET}/plant")
    finally:
        server.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, choices=SHAPES)
    parser.add_argument("--skip", nargs="+", default=[], help="commands, by name")
    parser.add_argument("--keep", help="a folder for the plants and the outputs")
    given, table = parser.parse_args(), {}
    for name in given.shapes:
        shape, found = SHAPES[name], table.setdefault(name, {})
        with tempfile.TemporaryDirectory() as scratch:
            config = Path(scratch, "config.toml")
            config.write_text(f"steps = {STEPS}\n")
            with place(shape, f"{given.keep or scratch}/{name.replace(' ', '-')}") as root:
                for command, line in commands(shape, root, config).items():
                    if line.split()[0] not in given.skip:
                        found[f"`{command}`"] = timed(line)
                        print(name, command, found[f"`{command}`"], file=sys.stderr, flush=True)
                found |= {f"Python `{call}`": seconds for call, seconds in calls(shape, root)}
    print(markdown(pd.DataFrame(table).reindex(list(max(table.values(), key=len)))))


if __name__ == "__main__":
    main()
