"""A worker node with one CPU: `python -m drill.node HOST:PORT`.

`ray start --address` only joins clusters that are open to the network, so this starts the node as Ray's own
`cluster_utils` does.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
place = {"gcs_address": sys.argv[1], "node_ip_address": "127.0.0.1"}
node = Node(RayParams(num_cpus=1, num_gpus=0, object_store_memory=300_000_000, **ports, **place), head=False)
print("joined", flush=True)
signal.pause()
