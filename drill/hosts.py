"""Several hosts on one Linux machine: each has its own network and folders, and none has a route out."""

import ctypes
import os
import subprocess
import threading
import time

from drill.cluster import RAY, Cluster, family, kill, running
from drill.servers import wait_for

ADDRESSES = {name: f"10.77.0.{n}" for n, name in enumerate(("desk", "head", "one", "two", "s3"), 1)}
AWAY = 20  # seconds for which a worker stays cut off


def _ip(*lines):
    for line in lines:
        subprocess.run(["ip", *line.split()], check=True)


class Network:
    """The drill itself moves to the desk, whose bridge joins the others."""

    def __init__(self, stack, folder):
        self.folder, self.names = folder, {host: f"drill-{os.getpid()}-{host}" for host in ADDRESSES}
        desk = self.names["desk"]
        for host, name in self.names.items():
            _ip(f"netns add {name}")
            stack.callback(_ip, f"netns delete {name}")
            if host == "desk":
                _ip(f"-n {name} link add eth0 type bridge")
            else:
                _ip(f"-n {desk} link add {host} type veth peer name eth0 netns {name}")
                _ip(f"-n {desk} link set {host} master eth0 up")
            _ip(f"-n {name} address add {ADDRESSES[host]}/24 dev eth0")
            _ip(*(f"-n {name} link set {link} up" for link in ("lo", "eth0")))
        with open(f"/run/netns/{desk}") as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), 0):
                raise OSError("The drill could not enter its network.")

    def on(self, host):
        """What goes before a command, for it to run there with empty folders. They share only the program."""
        empty = "".join(f"mount -t tmpfs tmpfs {folder} && " for folder in ("/tmp", "/dev/shm"))
        # With this file, a head does not ask the clouds' metadata addresses where it runs.
        home = f"mkdir -p {self.folder}/home && cd {self.folder} && mkdir s3"
        home += " && echo {} > home/ray_bootstrap_config.yaml"
        return [
            "ip",
            "netns",
            "exec",
            self.names[host],
            "unshare",
            "-m",
            "sh",
            "-c",
            f'{empty}{home} && exec "$@"',
            "sh",
        ]

    def plug(self, host, state):
        _ip(f"-n {self.names['desk']} link set {host} {state}")


class Hosts(Cluster):
    """A head with no CPUs, and two workers with one each."""

    def __init__(self, folder, aws, network):
        super().__init__(folder, aws)
        self.network, self.nodes, self.returning, self.address = network, {}, None, ADDRESSES["head"]
        self.environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "GLOO_SOCKET_IFNAME": "eth0"}

    def _node(self, host, *options):
        command = [RAY, "start", "--block", f"--node-ip-address={ADDRESSES[host]}", *options]
        self.nodes[host] = self.launch(
            host, [*self.network.on(host), *command, "--object-store-memory=300000000"], {}
        )

    def _join(self, host):
        self._node(host, f"--address={self.address}:{self.port}", "--num-cpus=1")

    def start(self):
        dashboard = f"--dashboard-host={self.address}", f"--dashboard-port={self.dashboard}"
        self._node(
            "head", "--head", "--num-cpus=0", "--disable-usage-stats", f"--port={self.port}", *dashboard
        )
        for host in ("one", "two"):
            self._join(host)

    def lose_worker(self, doing):
        """Its cable is pulled, so nobody is told. Later it comes back as a new node."""

        def busy():
            return next((host for host in ("one", "two") if running(self.nodes[host].pid, doing)), None)

        def come_back():
            time.sleep(AWAY)
            kill(family(self.nodes[host].pid))
            self.network.plug(host, "up")
            self._join(host)

        host = wait_for(busy, doing, pause=0.05)
        self.network.plug(host, "down")
        self.returning = threading.Thread(target=come_back)
        self.returning.start()

    def stop(self):
        if self.returning:
            self.returning.join()
        for node in self.nodes.values():
            kill(family(node.pid))
