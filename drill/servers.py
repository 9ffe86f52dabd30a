"""An S3 server and a relay in front of it, on loopback unless the drill gives the server a host."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

KEYS = {"AWS_ACCESS_KEY_ID": "rulraytestkey", "AWS_SECRET_ACCESS_KEY": "rulraytestsecret0123456789"}
BUCKET = "plant"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_for(condition, what, seconds=180, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return found


def aws_settings(port, address="127.0.0.1"):
    endpoint = {"AWS_ENDPOINT_URL": f"http://{address}:{port}", "AWS_DEFAULT_REGION": "us-east-1"}
    return KEYS | endpoint | {"AWS_EC2_METADATA_DISABLED": "true"}


class S3Server:
    """SeaweedFS if `weed` is on PATH, else moto, which forgets everything when it stops."""

    def __init__(self, folder, address="127.0.0.1", host=()):
        """`host` goes before its command."""
        self.address, self.host = address, host
        self.folder, self.ports, self.process = Path(folder), free_ports(8), None
        self.port = self.ports[0]

    def _command(self):
        if not shutil.which("weed"):
            return [sys.executable, "-m", "moto.server", "-H", self.address, "-p", str(self.port)]
        names = [
            f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        return [
            *(
                "weed",
                "server",
                "-s3",
                f"-dir={self.folder}",
                f"-ip={self.address}",
                f"-ip.bind={self.address}",
            ),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40"),
            *("-s3.port.iceberg=0", "-master.raftHashicorp", "-master.electionTimeout=1s"),
            *(f"{name}={port}" for name, port in zip(names, self.ports)),
        ]

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "log", "ab") as log:
            environment = os.environ | aws_settings(self.port, self.address)
            self.process = subprocess.Popen(
                [*self.host, *self._command()], stdout=log, stderr=log, env=environment, cwd=self.folder
            )
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://{self.address}:{self.port}",
            config=botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=10),
            **{name.lower(): value for name, value in KEYS.items()},
        )

        def takes_writes():
            if self.process.poll() is not None:
                raise RuntimeError(f"the S3 server stopped: {(self.folder / 'log').read_text()[-2000:]}")
            with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                if not client.list_buckets().get("Buckets"):
                    client.create_bucket(Bucket=BUCKET)
                return client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(100_000))

        wait_for(takes_writes, "the S3 server", pause=0.3)
        return self

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()


class Relay:
    """Passes connections on to `target`. A request that holds `trap`'s text springs it, and is cut short."""

    def __init__(self, target):
        self.target, self.trap = target, None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            client = self.listener.accept()[0]
            try:
                server = socket.create_connection(("127.0.0.1", self.target))
            except OSError:
                client.close()
                continue
            for ends in ((client, server), (server, client)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        sprung = None
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                sink.sendall(data[: len(data) // 2] if sprung else data)
                if sprung:  # the server has the request and a part of its body
                    sprung()
                    break
                if (trap := self.trap) and trap[0] in data:
                    self.trap, sprung = None, trap[1]
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
