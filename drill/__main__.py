"""`python -m drill`: every failure must end, at once or on a rerun, in the table of an undisturbed run."""

import argparse
import contextlib
import os
import shutil
import sys
import tempfile
import threading
import time

import pandas as pd

from drill.cluster import Cluster, kill, running
from drill.hosts import ADDRESSES, Hosts, Network
from drill.servers import BUCKET, KEYS, Relay, S3Server, aws_settings, wait_for
from rulray import load_model
from rulray.core.storage import Location
from rulray.fleet.simulator import simulate
from rulray.scoring.table import nights, read_night

ROOT = Location(f"s3://{BUCKET}")
MODEL, TELEMETRY, TABLE = (str(ROOT / name) for name in ("model", "telemetry", "table"))
DAYS = [f"2026-03-0{day}" for day in range(1, 5)]
BEGAN = time.monotonic()


def passed(text):
    print(f"{time.monotonic() - BEGAN:4.0f} s  {text}", flush=True)


def upload():
    """The first folder holds the history so far; each later one a reading more. Returns each night's rows."""
    (ROOT / "history.parquet").write_bytes(simulate(40, 1).readings.to_parquet())
    (ROOT / "quick.toml").write_bytes(b"steps = 1000\n")
    readings = simulate(2000, 2, running=True).readings
    day = (len(DAYS) - 1 - readings.groupby("unit").cumcount(ascending=False)).clip(lower=0)
    for index, date in enumerate(DAYS):
        (ROOT / f"telemetry/date={date}/rows.parquet").write_bytes(readings[day == index].to_parquet())
    return {date: readings[day <= index] for index, date in enumerate(DAYS)}


def real_fleet(cluster, folder):
    """`folder` holds readings.parquet, events.csv and perhaps units.csv."""
    real, records = ROOT / "real", []
    (real / "readings.parquet").write_bytes((Location(folder) / "readings.parquet").read_bytes())
    for name in ("events", "units"):
        if (file := Location(folder) / f"{name}.csv").exists():
            (real / file.name).write_bytes(file.read_bytes())
            records += [f"--{name}", f"{real}/{file.name}"]
    fleet = f"{real}/fleet"
    units = cluster.submit("-m", "rulray", "import", f"{real}/readings.parquet", fleet, *records).succeed()
    passed(f"import of {folder}: {units['units']} units")
    for job, *options in (("train", "--workers", "2"), ("tune", "--trials", "2")):
        result = cluster.submit(f"jobs/{job}.py", fleet, f"{real}/{job}", *options).succeed()
        passed(f"{job} {' '.join(options)}: {result['against_age']['text']}")
    night = cluster.submit("jobs/nightly.py", f"{real}/tune", fleet, f"{real}/table").succeed()
    assert night["units"] == units["units"] == len(pd.read_parquet(f"{real}/table"))
    passed(f"nightly: {night['units']} units")


def training(cluster):
    settings = ("--settings", "speed,load", "--run-to-failure")
    cluster.submit("-m", "rulray", "import", f"{ROOT}/history.parquet", f"{ROOT}/fleet", *settings).succeed()
    options = ("--workers", "2", "--config", f"{ROOT}/quick.toml")
    job = cluster.submit("jobs/train.py", f"{ROOT}/fleet", f"{ROOT}/calm", *options)
    calm = job.succeed()
    assert isinstance(cluster, Hosts) or "Waiting for 2 CPU" in job.log, job.log
    passed("imported, and trained on two nodes")

    job = cluster.submit("jobs/train.py", f"{ROOT}/fleet", MODEL, *options)
    wait_for(_has_checkpoint, "a checkpoint", pause=0.3)
    cluster.lose_worker("RayTrainWorker")
    assert job.succeed()["id"] == calm["id"], "the resumed run gave other weights"
    resumed = load_model(MODEL).training["history"][-1]["resumed_from"]
    assert resumed > 0, "training began again from the start"
    assert "Restarting from the last checkpoint" in job.log and f"went on from step {resumed}" in job.log, (
        job.log
    )
    passed(f"lost a node during training: resumed at step {resumed}, and gave the same model")


def _has_checkpoint():
    snapshots = [
        f.location for f in Location(f"{MODEL}.work").files() if "checkpoint_manager" in f.location.name
    ]
    return any(b"checkpoint_20" in snapshot.read_bytes() for snapshot in snapshots)


def nights_on(cluster, rows):
    """Functions that submit the night of a date, and check its table."""
    model = load_model(MODEL)

    def night(date):
        return cluster.submit("jobs/nightly.py", MODEL, TELEMETRY, TABLE, "--date", date)

    def check(date):
        expected = model.predict(rows[date])
        pd.testing.assert_frame_equal(read_night(Location(TABLE))[0][expected.columns], expected, atol=0.01)

    return night, check


def scoring(cluster, night, check):
    job = night(DAYS[0])
    cluster.lose_worker("MapBatches")
    job.succeed()
    check(DAYS[0])
    passed("lost a node during scoring: the job finished with the same table")


def publishing(cluster, server, relay, night, check):
    request = f"PUT /{BUCKET}/table/date%3D{DAYS[1]}/rul.parquet".encode()
    relay.trap = request, lambda: kill(running(cluster.head.pid, "jobs/nightly.py"))
    assert night(DAYS[1]).result() is None and relay.trap is None, (
        "the driver was not killed while publishing"
    )
    assert [str(date) for date in nights(Location(TABLE))] == DAYS[:1], "a part of a night was published"
    check(DAYS[0])
    assert night(DAYS[1]).succeed()["inputs"]["new_files"] == 1
    check(DAYS[1])
    passed(
        "killed the driver in the middle of its upload: the earlier table stood, and the rerun gave the same table"
    )

    down = threading.Event()
    relay.trap = f"PUT /{BUCKET}/table/_state/".encode(), lambda: (server.kill(), down.set())
    job = night(DAYS[2])
    assert down.wait(200), "the S3 server was not interrupted"
    time.sleep(3)
    server.start()
    outcome = "the job" if job.result() else "the rerun"
    assert job.result() or night(DAYS[2]).succeed()
    check(DAYS[2])
    passed(f"killed the S3 server during a night: {outcome} finished with the same table")

    for twin in [night(DAYS[3]), night(DAYS[3])]:
        twin.succeed()
    check(DAYS[3])
    assert len(pd.read_parquet(TABLE)) == len(DAYS) * 2000
    passed("two runs at once: every unit has one row a night")


def secrets_stayed_out(folder):
    secret = KEYS["AWS_SECRET_ACCESS_KEY"].encode()
    logs = Location(f"{folder}/ray/session_latest/logs").files()
    stored = [*Location(MODEL).files(), *Location(TABLE).files()]
    assert logs and stored
    for file in (*logs, *stored):
        assert secret not in file.location.read_bytes(), f"{file.location} holds the secret key"
    passed("no log, model or table holds the secret key")


def on_hosts(stack, folder):
    network = Network(stack, folder)
    server = S3Server(f"{folder}/s3", ADDRESSES["s3"], network.on("s3"))
    stack.callback(server.kill)
    server.start()
    os.environ.update(aws := aws_settings(server.port, server.address))
    cluster = Hosts(folder, aws, network)
    stack.callback(cluster.stop)
    cluster.start()
    passed("a head, two workers and an S3 server are up, each on its own host")
    rows = upload()
    training(cluster)
    cluster.returning.join()
    job = cluster.submit("jobs/nightly.py", MODEL, TELEMETRY, f"{folder}/table")
    assert job.result() is None and "cannot reach it" in job.log, job.log
    passed("a folder of the head alone is refused")
    night, check = nights_on(cluster, rows)
    scoring(cluster, night, check)
    assert night(DAYS[1]).succeed()["inputs"]["new_files"] == 1
    check(DAYS[1])
    passed("the next night went on from the state")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleet", help="instead of the failures, take this folder's fleet through every job")
    parser.add_argument(
        "--hosts", action="store_true", help="give each node a network and folders of its own (as root)"
    )
    given = parser.parse_args()
    if not shutil.which("weed"):
        sys.exit("The drill needs SeaweedFS: put `weed` on PATH (conda-forge's package is seaweedfs).")
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="dr", dir="/tmp", ignore_cleanup_errors=True)
        )
        if given.hosts:
            return on_hosts(stack, folder)
        server = S3Server(f"{folder}/s3")
        stack.callback(server.kill)
        server.start()
        relay = Relay(server.port)
        os.environ.update(aws_settings(server.port))
        cluster = Cluster(folder, aws_settings(relay.port))
        stack.callback(cluster.stop)
        cluster.start()
        assert not cluster.workers
        passed("a head with no workers and an S3 server are up")
        if given.fleet:
            return real_fleet(cluster, given.fleet)
        rows = upload()
        training(cluster)
        scoring(cluster, *nights_on(cluster, rows))
        publishing(cluster, server, relay, *nights_on(cluster, rows))
        secrets_stayed_out(folder)


main()
print("The drill passed.")
