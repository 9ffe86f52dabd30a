"""A Ray head and worker nodes as processes of this machine, and jobs sent by `ray job submit`."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from drill.servers import free_ports, wait_for

ROOT = Path(__file__).parent.parent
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


def _wait_until_up(node, log, sign):
    wait_for(lambda: sign in log.read_text() or node.poll() is not None, "a node")
    assert node.poll() is None, log.read_text()


class Cluster:
    def __init__(self, folder, aws):
        self.folder, self.workers, self.head = Path(folder), [], None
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
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            }
        )
        self.environment.pop("RAY_ADDRESS", None)

    def _node(self, *command):
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            node = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log, cwd=ROOT)
        return node, Path(log.name)

    def start(self):
        names = ("port", "dashboard-port", "ray-client-server-port", "dashboard-agent-listen-port")
        ports = [f"--{name}={port}" for name, port in zip(names, (self.port, self.dashboard, *free_ports(2)))]
        options = ("--num-cpus=0", "--num-gpus=0", "--object-store-memory=300000000", "--disable-usage-stats")
        self.head, log = self._node(
            RAY, "start", "--head", "--block", f"--temp-dir={self.folder}/ray", *options, *ports
        )
        _wait_until_up(self.head, log, "--block")
        for _ in range(2):  # one at a time, or they would pick the same socket names
            self.add_worker()

    def add_worker(self):
        node, log = self._node(sys.executable, "-m", "drill.node", f"127.0.0.1:{self.port}")
        self.workers.append(node)
        _wait_until_up(node, log, "joined")

    def lose_worker(self, doing):
        """Kill a node while a process of it is `doing` something, and start another, as the autoscaler would."""
        node = wait_for(
            lambda: next((n for n in self.workers if running(n.pid, doing)), None), doing, pause=0.02
        )
        kill(family(node.pid))
        self.workers.remove(node)
        node.wait()
        self.add_worker()

    def submit(self, *command):
        address = f"--address=http://127.0.0.1:{self.dashboard}"
        arguments = [
            RAY,
            "job",
            "submit",
            address,
            f"--working-dir={ROOT}",
            "--",
            "python",
            *command,
            "--json",
        ]
        return Job(arguments, self.environment)

    def stop(self):
        kill([process for node in (self.head, *self.workers) if node for process in family(node.pid)])


class Job:
    def __init__(self, arguments, environment):
        self.process = subprocess.Popen(
            arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.log = ""

    def result(self):
        """The job's JSON answer, or None if it failed."""
        self.log = self.log or self.process.communicate(timeout=400)[0]
        answers = [line for line in self.log.splitlines() if line.startswith('{"')]
        return json.loads(answers[-1]) if answers and not self.process.returncode else None

    def succeed(self):
        assert self.result(), f"the job failed:\n{self.log[-3000:]}"
        return self.result()
