import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import hypothesis
import pytest
import torch

import rulray
from drill.servers import BUCKET, S3Server, aws_settings, free_ports
from pumps import trained
from rulray.cli import main
from rulray.core.storage import Location
from rulray.engine.cluster import connect
from rulray.fleet.simulator import simulate

hypothesis.settings.register_profile(
    "rulray", derandomize=True, deadline=None, max_examples=20, database=None, phases=["explicit", "generate"]
)
hypothesis.settings.load_profile("rulray")
torch.set_num_threads(1)
os.environ.pop("RAY_ADDRESS", None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Once the shared cluster is up everything runs on it, so the tests that want it come last."""
    for item in items:
        if {"s3_server", "container"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
    items.sort(key=lambda item: "cluster" in item.fixturenames)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in aws_settings(server.port).items():
            patch.setenv(name, value)
        try:
            yield server.start()
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_server, tmp_path):
    return Location(f"s3://{BUCKET}/{tmp_path.name}")


@pytest.fixture(scope="session")
def cluster(s3_server):
    """Two CPUs. It starts after the S3 server, so that its workers inherit the AWS settings."""
    with connect(num_cpus=2, num_gpus=0):
        yield


@pytest.fixture(scope="session")
def data():
    if "RULRAY_DATA" not in os.environ:
        pytest.skip("set RULRAY_DATA to the folder that holds cmapss/ (see docs/development.md)")
    return Path(os.environ["RULRAY_DATA"])


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """A briefly trained default model for simulated pumps that live about 60 cycles."""
    path = tmp_path_factory.mktemp("trained") / "model"
    trained(simulate(60, seed=1, life=60).readings, cap=40, steps=400).save(path)
    return path


@pytest.fixture(scope="session")
def model(model_path):
    return rulray.load_model(model_path)


@pytest.fixture
def today():
    return simulate(30, seed=2, life=60, running=True)


class Commands:
    """Runs `rulray` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def _run(self, line, arguments):
        status = main.run([*line.split(), *map(str, arguments)])
        return status, *self.capsys.readouterr()

    def text(self, line, *arguments):
        status, out, err = self._run(line, arguments)
        assert status == 0, err
        return out

    def __call__(self, line, *arguments):
        return json.loads(self.text(line, *arguments, "--json"))

    def error(self, line, *arguments):
        status, out, err = self._run(line, arguments)
        assert status != 0 and not out
        assert "Traceback" not in err and "The run stopped on" not in err, err
        return err


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """In an empty folder. Tasks go to the shared cluster if it is up, and otherwise run right here."""
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


@pytest.fixture
def with_model(tmp_path, model_path):
    """The folder `model`."""
    shutil.copytree(model_path, tmp_path / "model")


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On Azurite, Microsoft's emulator of Azure's storage."""
    adlfs, (port,) = pytest.importorskip("adlfs"), free_ports(1)
    if not shutil.which("azurite-blob"):
        pytest.skip("azurite-blob is not on PATH")
    key = base64.b64encode(b"rulray test key").decode()
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"plant:{key}")
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"DefaultEndpointsProtocol=http;AccountName=plant;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/plant",
    )
    flags = f"--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"
    with subprocess.Popen(
        ["azurite-blob", "--silent", *flags.split()], cwd=tmp_path, stdout=subprocess.PIPE
    ) as server:
        try:
            assert any(b"successfully listens" in line for line in server.stdout)
            adlfs.AzureBlobFileSystem().mkdir("data")
            yield "az://data"
        finally:
            server.kill()
            adlfs.AzureBlobFileSystem.clear_instance_cache()
