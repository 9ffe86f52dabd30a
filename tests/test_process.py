"""rulray as a process, with its own private Ray."""

import contextlib
import ipaddress
import json
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from drill.cluster import family, kill
from drill.servers import free_ports, wait_for
from pumps import IMPORT, save
from rulray.fleet.simulator import simulate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
RULRAY = [sys.executable, "-m", "rulray"]


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rulray", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.split("|")[-1].strip() for line in imports.stderr.splitlines()}
    assert "rulray.cli.main" in loaded and not loaded & {"torch", "ray", "pandas", "pyarrow"}


def test_the_demo_runs_from_a_built_wheel(tmp_path):
    shutil.copytree(ROOT / "rulray", tmp_path / "source/rulray")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "build", "-wn", "-o", tmp_path, tmp_path / "source"],
        check=True,
        capture_output=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    done = subprocess.run(
        [*RULRAY, "demo", tmp_path / "demo", "--json"],
        cwd=tmp_path / "installed",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    # Uncapped, on lives of about 200 cycles whose healthy part alone varies by 29.
    assert json.loads(done.stdout)["rmse"] < 23 and (tmp_path / "demo/report.html").exists()
    assert len(done.stderr.splitlines()) < 25, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads thread names from /proc")
def test_the_private_ray_stays_on_loopback_and_ends_on_ctrl_c(run):
    save(simulate(10, life=60).readings, "log.parquet")
    run(f"import log.parquet fleet {IMPORT}")
    Path("c.toml").write_text("steps = 1000000\n")
    command = [*RULRAY, "train", "fleet", "model", "--workers", "2", "--config", "c.toml"]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        started, addresses = {}, set()

        def workers_have_met():
            assert process.poll() is None, process.stderr.read()
            linked = 0
            for member in [
                psutil.Process(process.pid),
                *psutil.Process(process.pid).children(recursive=True),
            ]:
                with contextlib.suppress(psutil.Error):
                    started[member.pid] = member
                    addresses.update(
                        end.ip
                        for link in member.net_connections("tcp")
                        for end in (link.laddr, link.raddr)
                        if end
                    )
                    linked += (
                        any("gloo" in Path(f"/proc/{t.id}/comm").read_text() for t in member.threads())
                        if "Train" in member.name()
                        else 0
                    )
            return linked == 2

        try:
            wait_for(workers_have_met, "two workers", pause=1)
            workers_have_met()
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=90)[1]
        finally:
            process.kill()
    assert process.returncode != 0 and "Traceback" not in errors
    assert addresses and all(
        ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses
    ), addresses
    alive = psutil.wait_procs(started.values(), timeout=15)[1]
    assert not [member for member in alive if member.status() != psutil.STATUS_ZOMBIE]
    assert not Path("model").exists()


def test_a_search_that_is_killed_in_mid_trial_keeps_its_finished_trials(run):
    save(simulate(15, life=60).readings, "log.parquet")
    run(f"import log.parquet fleet {IMPORT}")
    Path("c.toml").write_text("steps = 200\n")
    command = [*RULRAY, "tune", "fleet", "model", "--trials", "14", "--config", "c.toml"]

    def saved_states():
        with contextlib.suppress(
            ValueError, OSError, StopIteration
        ):  # not written yet, or just being written
            state = json.loads(next(Path().glob("model.work/*/search/state/experiment_state*")).read_text())
            states = [json.loads(trial)["status"] for trial, _ in state["trial_data"]]
            return states if "TERMINATED" in states and "RUNNING" in states else None

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            done = wait_for(saved_states, "a finished trial beside a running one").count("TERMINATED")
        finally:
            kill(family(process.pid))
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 0 and "Going on with the search" in again.stderr, again.stderr
    assert 1 <= len(re.findall(r"^trial \d", again.stderr, re.MULTILINE)) <= 14 - done
    trials = pd.read_parquet("model/trials.parquet")
    assert len(trials) == 14 and set(trials.state) <= {"finished", "stopped"} and trials.trial.is_unique


def test_the_api_works_in_a_ray_that_the_caller_started_and_leaves_it_running(tmp_path):
    script = """if True:
        import rulray
        from rulray.engine.local import private_ray
        from rulray.fleet.simulator import simulate

        frame = simulate(10, life=60).readings
        frame.to_parquet("log.parquet")
        model = rulray.train(frame, run_to_failure=True, steps=10)
        first = rulray.score(model, "log.parquet", address="local")
        with private_ray(num_cpus=2, num_gpus=1):  # a GPU that Ray counts, and torch may not be able to use
            import ray

            rulray.train(frame, run_to_failure=True, steps=10)
            assert (rulray.score(model, "log.parquet").rul - first.rul).abs().max() < 0.01
            assert ray.get(ray.put(1)) == 1
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_scoring_takes_a_share_of_a_gpu_that_ray_counts_and_leaves_one_that_is_held(
    tmp_path, with_model, today
):
    for name, part in today.readings.groupby(today.readings.time % 3):
        save(part, tmp_path / f"logs/{name}.parquet")
    save(today.readings, tmp_path / "whole.parquet")
    script = """if True:
        import ray, rulray, types
        from rulray.api import scoring
        from rulray.engine.local import private_ray
        from rulray.engine.resources import scoring_gpus, uses_gpu
        from rulray.fleet import source
        from rulray.pipelines import score

        class Counted(score.Scorer):  # there is no card, so the network stays where it is
            @property
            def placed(self):
                assert ray.get_runtime_context().get_assigned_resources()["GPU"] == 1 / 8
                return self.model

        expected = rulray.score("model", "whole.parquet").rul
        source.BATCH_BYTES, scoring.scoring_gpus = 1, lambda device: 1 / 8
        scoring.scoring = types.SimpleNamespace(Scorer=Counted, score=score.score)
        with private_ray(num_cpus=2, num_gpus=1):
            for readings in ("whole.parquet", "logs"):
                for job in (rulray.score, rulray.nightly):
                    assert (job("model", readings, f"table-{readings[0]}").rul - expected).abs().max() < 0.01
            held = ray.util.placement_group([{"GPU": 1}])
            assert held.wait(20) and not uses_gpu("auto") and not scoring_gpus("auto")
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "GPUs are in use, so this runs on CPUs" in done.stderr, done.stderr


def test_a_wrong_address_is_a_quick_error(tmp_path, with_model, today):
    save(today.readings, tmp_path / "log.csv")
    address = f"127.0.0.1:{free_ports(1)[0]}"
    done = subprocess.run(
        [*RULRAY, "score", "model", "log.csv", "t", "--address", address],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.startswith(f"error: No Ray cluster answers at {address}")


def test_the_cluster_file_fits_rays_schema_and_opens_no_port():
    from ray.autoscaler._private.util import validate_config

    text = (ROOT / "cluster.yaml").read_text()
    config = yaml.safe_load(text)
    validate_config(config)
    with pytest.raises(Exception, match="max_worker"):
        validate_config(config | {"max_worker": 1})
    assert "0.0.0.0" not in text and config["provider"]["use_internal_ips"]
    for name, node in config["available_node_types"].items():
        assert {"SecurityGroupIds", "IamInstanceProfile"} <= node["node_config"].keys()
        assert ("InstanceMarketOptions" in node["node_config"]) == (name != "head")
