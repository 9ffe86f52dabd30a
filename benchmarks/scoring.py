"""Scoring speed, against decoding alone, LightGBM and the usual recipe; and a night against a full rescore."""

import datetime as dt
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
import torch

import rulray
from benchmarks import fleets, peers
from benchmarks import turbofans as fans
from rulray.engine.cluster import connect
from rulray.engine.data import map_rows
from rulray.fleet.source import open_fleet
from rulray.pipelines.lives import map_lives

RUNS = 3
NIGHTS = 9  # one in nine writes the whole state again


def decode_only(folder):
    """A Ray Data datasource that decodes every column with pyarrow, and does nothing else."""
    reads = [partial(pq.read_table, file, use_threads=False) for file in sorted(Path(folder).iterdir())]
    return sum(map_rows(reads, len))


def _last_window(scaler, unit):
    sensors = list(scaler.columns.sensors)
    z = (unit.sort_values("time")[sensors] - scaler.mean[:, 0]) / scaler.scale[:, 0]
    window = z.ewm(alpha=0.4, adjust=False).mean().to_numpy(np.float32)[-peers.WINDOW :]
    window = np.pad(window, ((peers.WINDOW - len(window), 0), (0, 0)))
    return {"unit": unit.unit.to_numpy()[:1], "window": window.T[None]}


def _windowed(network, batch):
    with torch.inference_mode():
        return {"unit": batch["unit"], "rul": network(torch.tensor(batch["window"]))[:, 0].numpy()}


def usual_recipe(folder, scaler):
    """Only the needed columns and only each unit's last window. Its weights do not affect its speed."""
    rows = ray.data.read_parquet(folder).select_columns(["unit", "time", *scaler.columns.sensors])
    windows = rows.groupby("unit").map_groups(partial(_last_window, scaler), batch_format="pandas")
    network = peers.windowed_dcnn(len(scaler.columns.sensors)).eval()
    return windows.map_batches(partial(_windowed, network), batch_size=1024).to_pandas()


def _boosted(scaler, booster, lives):
    z = scaler.z_scores(lives.values(scaler.columns.sensors), lives)
    rul = booster.predict(peers.rolling_features(z, lives, lives.last), num_threads=1)
    return pa.table({"unit": pa.array(lives.unit, pa.string()), "rul": rul})


def _boosted_batches(scaler, booster, lives):
    return pa.concat_tables(_boosted(scaler, booster, batch) for batch in lives.batches(50_000))


def lightgbm_recipe(folder, model, booster):
    """With rulray's reader and scaling, for last readings only, and with no interval or status."""
    boost = partial(_boosted_batches, model.scaler, booster)
    parts = map_lives(open_fleet(folder, model.layout), model.columns, model.clock, boost)
    pq.write_table(pa.concat_tables(parts), f"{folder}-lightgbm.parquet")


def throughput(given, folder, model):
    train = fans.lives_of(fans.frame(given.data, "train", "FD001"), True)
    booster = peers.train_lightgbm(model.predictor.measure(train).z, train, fans.CAP)
    runs = {
        "decoding alone": decode_only,
        "rulray": lambda fleet: rulray.score(model, fleet, f"{fleet}-table"),
        "LightGBM": lambda fleet: lightgbm_recipe(fleet, model, booster),
        "the usual recipe": lambda fleet: usual_recipe(fleet, model.scaler),
    }
    fleets.write_whole_units(given.data, f"{folder}/warm", 400, 100)
    fleets.write_whole_units(given.data, f"{folder}/fleet", given.units)
    for name, run in runs.items():
        if name in given.skip:
            continue
        for _ in range(2):
            run(f"{folder}/warm")  # so that no contender pays for the workers' imports
        for _ in range(1 if run is runs["the usual recipe"] else RUNS):
            with fleets.measured(f"{given.units:,} units, {name}"):
                run(f"{folder}/fleet")


def one_night(given, folder, model):
    units, first = given.units // 5, dt.date(2024, 1, 1)
    dates = [first + dt.timedelta(day) for day in range(1000 + NIGHTS)]
    jobs = [
        (f"{folder}/daily/date={date}/rows.parquet", 0, units, day, day + 1) for day, date in enumerate(dates)
    ]
    fleets.write(given.data, jobs)

    def night(date):
        return rulray.nightly(model, f"{folder}/daily", f"{folder}/nights", date=date)

    night(dates[999])
    seconds = []
    for date in dates[1000:]:
        with fleets.measured() as took:
            tonight = night(date)
        assert tonight.attrs["run"]["inputs"]["new_files"] == 1
        seconds.append(took.seconds)
        print(f"a night: {took.seconds:.2f} s, {took.megabytes:.0f} MB")
    print(f"{units:,} units with 1,000 daily readings, the mean night: {np.mean(seconds):.2f} s")
    with fleets.measured("the same, a full rescore"):
        full = rulray.score(model, f"{folder}/daily", f"{folder}/full")
    print(f"largest difference in RUL: {(tonight.rul - full.rul).abs().max():.1e}")


def state_size(given, folder, model):
    """With noise, since a compressor would find the engines that repeat. The mean over the nights."""
    units, first = 1000, dt.date(2024, 1, 1)
    frame = fleets.engines(given.data, 0, units, 0, 1000 + NIGHTS).to_pandas()
    values = frame.iloc[:, 2:]
    noisy = values + 0.1 * values.std().to_numpy() * np.random.default_rng(0).standard_normal(values.shape)
    decimals = {
        name: next(n for n in range(9) if column.round(n).equals(column)) for name, column in values.items()
    }
    for name, readings in (("rounded as logged", noisy.round(decimals)), ("not rounded", noisy)):
        sizes, root = [], Path(folder, name)
        for day, rows in frame.assign(**readings).groupby((frame.time - 1000).clip(lower=0)):
            date = first + dt.timedelta(day)
            (root / f"logs/date={date}").mkdir(parents=True)
            rows.to_parquet(root / f"logs/date={date}/rows.parquet")
            rulray.nightly(model, root / "logs", root / "table", date=date)
            sizes.append(sum(file.stat().st_size for file in root.glob("table/_state/*/*")))
        print(f"the state, with readings {name}: {np.mean(sizes[1:]) / units:,.0f} bytes a unit")


def extremes(given, folder, model):
    fleets.write_whole_units(given.data, f"{folder}/million", 10 * given.units, 5000, 50)
    fleets.write(given.data, [(f"{folder}/million/long.parquet", 10 * given.units, 1, 0, 1_000_000)])
    fleets.write_whole_units(given.data, f"{folder}/tiny", given.units // 10, 1, 50)
    cases = {
        "million": f"{10 * given.units:,} units of 50 readings and one of a million",
        "tiny": f"{given.units // 10:,} files of one unit",
    }
    for name, label in cases.items():
        with fleets.measured(label):
            rows = rulray.score(model, f"{folder}/{name}", f"{folder}/{name}-table")
        print(f"  {len(rows):,} rows")


def main():
    parts = {"throughput": throughput, "night": one_night, "state": state_size, "extremes": extremes}
    parser = fans.parser(__doc__)
    parser.add_argument("--units", type=int, default=100_000)
    parser.add_argument("--skip", nargs="*", default=[], help="parts or contenders, by name")
    parser.add_argument("--model", help="one trained on FD001 (default: train it first)")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = (
            rulray.load_model(given.model)
            if given.model
            else fans.trained(fans.frame(given.data, "train", "FD001"))
        )
        with connect():
            for name, part in parts.items():
                if name not in given.skip:
                    part(given, folder, model)


if __name__ == "__main__":
    main()
