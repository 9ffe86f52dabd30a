"""Whole searches on FD001: their time, their use of the cores, and what they find."""

import io

import pandas as pd

import rulray
from benchmarks import fleets
from benchmarks import turbofans as fans
from rulray.engine.cluster import connect
from rulray.engine.resources import available
from rulray.readers.cmapss import SETTINGS


def main():
    parser = fans.parser(__doc__)
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--model", default="causal")
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    readings = fans.frame(given.data, "train", "FD001")
    test = fans.lives_of(fans.frame(given.data, "test", "FD001"))
    with connect(), fleets.measured("the search and the fresh seeds"):
        model = rulray.tune(
            readings,
            None,
            True,
            SETTINGS,
            trials=given.trials,
            cap=fans.CAP,
            model=given.model,
            device=given.device,
        )
        cores = available("CPU")
    trials = pd.read_parquet(io.BytesIO(model.files["trials.parquet"]))
    seconds, cpu = trials.elapsed.max(), trials.cpu_seconds.sum()
    print(f"{len(trials)} trials in {seconds:.0f} s, {cpu / seconds / cores:.0%} of core time in training")
    finished = trials[trials.state == "finished"].sort_values("elapsed")
    records = finished[finished.loss <= finished.loss.cummin()]
    print(
        "the best so far:",
        *(
            f"loss {trial.loss:.3f}, RMSE {trial.validation_rmse:.2f} at {trial.elapsed:.0f} s;"
            for trial in records.itertuples()
        ),
    )
    print("trials by the share trained:", trials.trained_share.value_counts().to_dict())
    print(model.training["search"]["text"])
    print("test RMSE:", fans.at_last_reading(model, test, fans.truth_of(given.data, "FD001", test))["rmse"])


if __name__ == "__main__":
    main()
