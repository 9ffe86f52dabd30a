"""A Ray head with no CPUs, whose real autoscaler starts worker nodes as processes of this machine."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil

from drill.servers import free_ports, wait_for

ROOT = Path(__file__).parent.parent
HEAD = "f" * 51 + "00000"  # the id by which Ray's provider of simulated nodes knows the head
RAY = str(Path(sys.executable).with_name("ray"))


def family(pid):
    with contextlib.suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def running(pid, text):
    """The processes under `pid` whose command line holds `text`."""
    found = []
    for process in family(pid):
        with contextlib.suppress(psutil.Error):
            if text in " ".join(process.cmdline()):
                found.append(process)
    return found


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


class Cluster:
    def __init__(self, folder, aws):
        self.folder, self.head, self.address = Path(folder), None, "127.0.0.1"
        self.port, self.dashboard = free_ports(2)
        home = self.folder / "home"
        home.mkdir()
        # With this file, the head does not ask the clouds' metadata addresses where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = (
            os.environ
            | aws
            | {
                "HOME": str(home),
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "PYTHONPATH": str(ROOT),
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            }
        )
        self.environment.pop("RAY_ADDRESS", None)

    def _config(self):
        """The node types of cluster.yaml, shrunk to a CPU each."""
        provider = {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{self.port}",
            "head_node_id": HEAD,
            **dict.fromkeys(
                ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True
            ),
            "launch_multiple": True,
        }
        worker = {
            "resources": {"CPU": 1, "object_store_memory": 300_000_000},
            "min_workers": 0,
            "max_workers": 2,
        }
        types = {"ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0}, "cpu": worker}
        unused = [f"{step}_commands" for step in ("initialization", "setup", "head_setup", "worker_setup")]
        unused += ["head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files"]
        return {
            **{name: [] for name in unused},
            "file_mounts": {},
            "cluster_name": "drill",
            "provider": provider,
            "auth": {},
            "max_workers": 2,
            "idle_timeout_minutes": 30,
            "head_node_type": "ray.head.default",
            "available_node_types": {name: {"node_config": {}, **own} for name, own in types.items()},
        }

    def start(self):
        names = ("port", "dashboard-port", "ray-client-server-port", "dashboard-agent-listen-port")
        ports = [f"--{name}={port}" for name, port in zip(names, (self.port, self.dashboard, *free_ports(2)))]
        config = self.folder / "cluster.json"
        config.write_text(json.dumps(self._config()))
        options = ["--num-cpus=0", "--num-gpus=0", "--object-store-memory=300000000", "--disable-usage-stats"]
        options += [f"--temp-dir={self.folder}/ray", f"--autoscaling-config={config}"]
        head = {
            "RAY_CLOUD_INSTANCE_ID": HEAD,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD,
            "RAY_FAKE_CLUSTER": "1",
        }
        head |= {"RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        self.head = self.launch("head", [RAY, "start", "--head", "--block", *options, *ports], head)

    def launch(self, name, command, variables):
        """Returns the node's process once it is up."""
        # A lost node is then noticed in seconds, not in a minute.
        variables = variables | {
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_failure_threshold": "3",
        }
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            node = subprocess.Popen(
                command, env=self.environment | variables, stdout=file, stderr=file, cwd=self.folder
            )
        wait_for(lambda: "--block" in log.read_text() or node.poll() is not None, name)
        assert node.poll() is None, log.read_text()
        return node

    @property
    def workers(self):
        """The process of each worker node."""
        return [
            node
            for node in running(self.head.pid, "raylet/raylet")
            if f"--node_id={HEAD}" not in node.cmdline()
        ]

    def lose_worker(self, doing):
        """Kill a node while a process of it is `doing` something, as when a spot instance is taken back."""
        node = wait_for(
            lambda: next((n for n in self.workers if running(n.pid, doing)), None), doing, pause=0.05
        )
        kill(family(node.pid))

    def submit(self, *command):
        address = f"--address=http://{self.address}:{self.dashboard}"
        # No --working-dir: each new node unpacks it afresh, and here that is the folder that the others run in.
        script = [str(ROOT / word) if word.startswith("jobs/") else word for word in command]
        arguments = [RAY, "job", "submit", address, "--", "python", *script, "--json"]
        return Job(arguments, self.environment)

    def stop(self):
        kill(family(self.head.pid) if self.head else [])


class Job:
    def __init__(self, arguments, environment):
        self.process = subprocess.Popen(
            arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.log = ""

    def result(self):
        """The job's JSON answer, or None if it failed."""
        self.log = self.log or self.process.communicate(timeout=1800)[0]
        answers = [line for line in self.log.splitlines() if line.startswith('{"')]
        return json.loads(answers[-1]) if answers and not self.process.returncode else None

    def succeed(self):
        assert self.result(), f"the job failed:\n{self.log[-3000:]}"
        return self.result()
