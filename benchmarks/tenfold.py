"""Backblaze's fleet, and ten copies of it under new names: seconds and peak megabytes of each command."""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks import commands
from benchmarks import turbofans as fans


def write(source, root, copies):
    """Each drive's last reading arrives a day after the others."""
    readings = pd.read_parquet(source / "readings.parquet")
    last = ~readings.unit.duplicated(keep="last")
    for date, rows in (("2025-01-01", readings[~last]), ("2025-01-02", readings[last])):
        (root / f"logs/date={date}").mkdir(parents=True)
        for copy in range(copies):
            renamed = rows.assign(unit=rows.unit.astype("str") + f"-{copy}")
            renamed.to_parquet(root / f"logs/date={date}/{copy}.parquet", index=False)
    for name in ("events.csv", "units.csv"):
        rows = pd.read_csv(source / name, dtype="str")
        pd.concat(rows.assign(unit=rows.unit + f"-{copy}") for copy in range(copies)).to_csv(
            root / name, index=False
        )


def lines(root, copies):
    records = f"--events {root}/events.csv --units {root}/units.csv"
    night = f"nightly {root}/model {root}/logs {root}/nights {records} --date"
    alone = {"train, one worker": f"train {root}/fleet {root}/alone --workers 1"} if copies == 1 else {}
    return {
        "import": f"import {root}/logs {root}/fleet {records}",
        **alone,
        "train, two workers": f"train {root}/fleet {root}/model --workers 2",
        "score": f"score {root}/model {root}/fleet {root}/table",
        "nightly, the first": f"{night} 2025-01-01",
        "nightly, the next": f"{night} 2025-01-02",
    }


def main():
    given, table = fans.parser(__doc__).parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, copies in {"As it is": 1, "Tenfold": 10}.items():
            root = Path(scratch, "fleet")
            write(Path(given.data, "fleets/backblaze"), root, copies)
            for command, line in lines(root, copies).items():
                table.setdefault(name, {})[command] = commands.timed(line)
                print(name, command, table[name][command], file=sys.stderr, flush=True)
            shutil.rmtree(root)
    print(fans.markdown(pd.DataFrame(table)))


if __name__ == "__main__":
    main()
