"""Raw snapshots and curves: a bearing's fault with no failure given, two fleets' errors, and the speed of an import."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, stats

import rulray
from benchmarks import turbofans as fans
from benchmarks.workloads import command

IMS = {"rpm": 2000, "bpfo": 7.09, "bpfi": 8.91, "bsf": 4.2, "ftf": 0.443}
FEMTO = {"waveform": "horizontal,vertical", "sample_rate": 25_600, "waveform_scale": 0.002}
LOGGED = "hour,minute,second,microsecond,horizontal,vertical"


def ims(data):
    rows = pd.read_parquet(data / "waveforms/ims/waveforms.parquet")
    units = pd.DataFrame({"unit": rows.unit.unique(), **IMS})
    early = rows[rows.time < rows.time.min() + pd.Timedelta(days=2)]
    model = rulray.train(
        early, waveform="acceleration", sample_rate=20_480, waveform_scale=0.001, units=units
    )
    raised = model.predict(rows, every_reading=True, units=units).query("alert")
    print(
        raised.groupby("unit")
        .head(1)
        .sort_values("time")[["unit", "time", "fault", "alert_sensors"]]
        .to_string(index=False)
    )
    print(
        "its faults:",
        raised.query("unit == 'bearing1'").groupby("fault", dropna=False).time.agg(["min", "size"]),
    )


def _femto_split(data, split):
    raw, events = (
        pd.read_parquet(data / "waveforms/femto/waveforms.parquet"),
        pd.read_csv(data / "waveforms/femto/events.csv"),
    )
    given = pd.read_parquet(data / "fleets/femto_bearings/readings.parquet").merge(raw[["unit", "time"]])
    past = events.sample(frac=0.7, random_state=split)
    errors = []
    for rows, options in ((raw, FEMTO), (given, {})):
        model = rulray.train(rows[rows.unit.isin(past.unit)], past, **options)
        said = model.predict(rows[~rows.unit.isin(past.unit)], every_reading=True)
        errors.append(
            np.sqrt(((said.unit.map(events.set_index("unit").time) - said.time - said.rul) ** 2).mean())
        )
    return errors


def femto(data):
    errors = np.array(fans.in_parallel(_femto_split, [(data, split) for split in range(6)]))
    print(
        "FEMTO, RMSE from the snapshots and from the given features:",
        errors.mean(0).round(),
        errors.round().T,
    )


def severson_errors(data, trained, seed=0):
    """Each other cell's error at cycle 100."""
    rows = pd.read_parquet(data / "waveforms/severson/curves.parquet")
    events = pd.read_csv(data / "waveforms/severson/events.csv").query("time != 148")
    model = rulray.train(
        rows[rows.unit.isin(trained)], events[events.unit.isin(trained)], curve="discharge_curve", seed=seed
    )
    said = model.predict(rows[~rows.unit.isin(trained)]).set_index("unit")
    return (said.time + said.rul - events.set_index("unit").time).dropna()


def severson(data):
    cells = pd.read_csv(data / "waveforms/severson/events.csv").unit
    for errors in fans.in_parallel(
        severson_errors, [(data, list(cells[cells.str.startswith("train")]), seed) for seed in range(4)]
    ):
        print("Severson, RMSE:", (errors**2).groupby(errors.index.str[:5]).mean().pow(0.5).round().to_dict())


def by_hand(file, rate=25_600):
    """The same figures, a file at a time."""
    row = {}
    for name, x in pd.read_csv(file, names=LOGGED.split(","), usecols=["horizontal", "vertical"]).items():
        x = signal.detrend(x.to_numpy(), type="constant")
        hz, power = signal.periodogram(x, rate, "hann")
        spectrum = np.fft.rfft(x) * ((hz >= 0.1 * rate) & (hz < 0.4 * rate))
        envelope = np.abs(signal.hilbert(np.fft.irfft(spectrum)))
        lines = signal.periodogram(envelope, rate, "hann")[1][: len(x) // 20]
        slow = (hz >= 10) & (hz <= 1000)
        bands = [
            power[(hz > low) & (hz <= high)].sum()
            for low, high in pairwise([0, *rate / 2 ** np.arange(7, 0, -1)])
        ]
        velocity = (power[slow] / hz[slow] ** 2).sum()
        row[name] = [
            x.std(),
            np.abs(x).max(),
            stats.kurtosis(x),
            velocity,
            *bands,
            envelope.std(),
            lines.max(),
            lines.argmax(),
        ]
    return row


def speed(data, files=5000):
    samples = [file.read_bytes() for file in sorted(data.glob("waveforms/femto/as_logged/Bearing1_1/acc_*"))]
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            file = Path(folder, f"logs/B{number % 10}/acc_{number // 10:05d}.csv")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(samples[number % 3])
        began = time.monotonic()
        command(
            "import",
            f"{folder}/logs",
            f"{folder}/fleet",
            "--waveform",
            FEMTO["waveform"],
            "--sample-rate",
            25_600,
            "--columns",
            LOGGED,
        )
        ours = time.monotonic() - began
        pd.DataFrame(map(by_hand, Path(folder, "logs").glob("*/*")))
        print(
            f"{files:,} files: {ours:.1f} s, and {time.monotonic() - began - ours:.1f} s for a loop of pandas and SciPy"
        )


def main():
    parts, parser = {job.__name__: job for job in (ims, femto, severson, speed)}, fans.parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    given = parser.parse_args()
    for name in given.parts:
        parts[name](Path(given.data))


if __name__ == "__main__":
    main()
