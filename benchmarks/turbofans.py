"""NASA's C-MAPSS sets as lives, and what the accuracy benchmarks share."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

import rulray
from rulray.core.storage import Location
from rulray.decisions.metrics import protocol_metrics
from rulray.fleet.clock import Clock
from rulray.fleet.cutting import Cutter
from rulray.fleet.rows import Columns
from rulray.readers.cmapss import SETTINGS
from rulray.readers.events import read_truth
from rulray.readers.layout import Layout
from rulray.readers.logs import read_log

SETS = ("FD001", "FD002", "FD003", "FD004")
CAP = 125
COLUMNS = Columns(tuple(f"sensor_{number}" for number in range(1, 22)), tuple(SETTINGS))


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="the folder that holds cmapss/")
    parser.add_argument("--seeds", type=int, default=5)
    return parser


@cache
def frame(data, kind, name):
    return read_log(Location(f"{data}/cmapss/{kind}_{name}.txt"), Layout("cmapss")).table.to_pandas()


def trained(readings, events=None, base=None, **options):
    """With no `events`, every unit ran to failure. With a `base`, it is fine-tuned."""
    learn = partial(rulray.finetune, base) if base else rulray.train
    return learn(readings, events, events is None, SETTINGS, **{"cap": CAP} | options)


def lives_of(readings, failed=False):
    table = pa.Table.from_pandas(readings, preserve_index=False)
    return Cutter(COLUMNS, Clock(), run_to_failure=failed).cut(table)


def truth_of(data, name, lives):
    return read_truth(Location(f"{data}/cmapss/RUL_{name}.txt"), list(lives.unit))


def at_last_reading(model, lives, truth):
    """Capped figures, and the uncapped RMSE and R²."""
    estimate = model.estimate(lives, lives.last)
    both = protocol_metrics(pd.DataFrame({"truth": truth, **estimate.columns()}), CAP)
    return both["capped"] | {f"uncapped_{key}": both["uncapped"][key] for key in ("rmse", "r2")}


def each_in_parallel(function, jobs):
    """`function(*job)` for each job, a process and one thread to a core."""
    os.environ["OMP_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=context, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield from pool.map(function, *zip(*jobs))


def in_parallel(function, jobs):
    return list(each_in_parallel(function, jobs))


def markdown(table):
    """A frame of text as a Markdown table, with its index as the first columns."""
    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.fillna("").to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows) + "\n"


def spread(values, digits=2):
    """`mean ± standard deviation` over seeds."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean
