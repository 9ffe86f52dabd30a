"""Training speed: CPU time to a given accuracy, two workers against one, and ten times the units."""

import tempfile
import time

import numpy as np
import torch

import rulray
from benchmarks import fleets, peers
from benchmarks import turbofans as fans
from rulray.core.storage import Location
from rulray.engine.cluster import connect
from rulray.features.screening import screen
from rulray.fleet.source import open_fleet
from rulray.pipelines.importing import Choices, import_fleet
from rulray.readers.layout import Layout

OBJECT_STORE = 200_000_000


def cpu_time(data, steps):
    """The default model with `steps` (0 for its default), or with None the plain windowed loop."""
    lives = fans.lives_of(fans.frame(data, "train", "FD001"), True)
    test = fans.lives_of(fans.frame(data, "test", "FD001"))
    if steps is None:
        scaler = screen(lives, fans.COLUMNS)[0]
        z = np.nan_to_num(scaler.z_scores(lives.values(scaler.columns.sensors), lives))
        torch.optim.Adam([torch.zeros(1)])  # its imports are not part of the loop
        began = time.process_time()
        peers.train_windowed_dcnn(z, lives, fans.CAP)
        return f"plain windowed loop: {time.process_time() - began:.1f} CPU s"
    began = time.process_time()
    model = fans.trained(fans.frame(data, "train", "FD001"), steps=steps or None)
    spent = time.process_time() - began
    rmse = fans.at_last_reading(model, test, fans.truth_of(data, "FD001", test))["rmse"]
    return f"default model, {steps or 'default'} steps: {spent:.1f} CPU s in all, test RMSE {rmse:.2f}"


def scaling(data, folder, units):
    fleets.write_whole_units(data, f"{folder}/logs", units)
    with fleets.measured(f"{units:,} units, import"):
        choices = Choices(fans.COLUMNS.settings, run_to_failure=True)
        import_fleet(open_fleet(f"{folder}/logs", Layout()), Location(f"{folder}/fleet"), choices)
    for workers in (1, 2):
        with fleets.measured(f"{units:,} units, train on {workers} worker(s)"):
            model = rulray.train(f"{folder}/fleet", cap=fans.CAP, workers=workers)
        loop = sum(record["seconds"] for record in model.training["history"])
        print(
            f"  of which the steps themselves: {loop:.1f} s; validation RMSE {model.training['validation_rmse']:.2f}"
        )
    rulray.score(model, f"{folder}/logs/0000000.parquet", f"{folder}/warm")
    with fleets.measured(f"{units:,} units, score"):
        rulray.score(model, f"{folder}/fleet", f"{folder}/table")


def main():
    parser = fans.parser(__doc__)
    parser.add_argument("--units", type=int, default=5_000, help="of the smaller fleet")
    parser.add_argument("--one-size", action="store_true", help="leave out the larger fleet")
    parser.add_argument("--scaling-only", action="store_true")
    given = parser.parse_args()
    if not given.scaling_only:
        jobs = [(given.data, steps) for steps in (None, 0, 500)]
        print(*fans.in_parallel(cpu_time, jobs), sep="\n", flush=True)
    began = time.monotonic()
    with connect(object_store_memory=OBJECT_STORE):
        print(f"starting Ray: {time.monotonic() - began:.1f} s")
        for units in (given.units, 10 * given.units)[: 2 - given.one_size]:
            with tempfile.TemporaryDirectory() as folder:
                scaling(given.data, folder, units)


if __name__ == "__main__":
    main()
