"""The DDP trainer in Ray actors, which learn their ranks long after they start."""

import os
import socket
import sys
import tempfile
from pathlib import Path

import ddp

# Keep Ray on this machine. Without a cluster's file in HOME it asks the clouds' metadata servers where it is.
os.environ.update(HOME=tempfile.mkdtemp(), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
Path.home().joinpath("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

import ray  # noqa: E402


@ray.remote(num_cpus=0)
class Worker:
    def train(self, variables, mistakes):
        os.environ.update(variables)
        ddp.train(mistakes)


ranks, *mistakes = sys.argv[1:]
ray.init(
    address="local",
    num_cpus=1,
    include_dashboard=False,
    _node_ip_address="127.0.0.1",
    object_store_memory=10**8,
)
with socket.create_server(("127.0.0.1", 0)) as probe:
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": ranks}
workers = [Worker.remote() for _ in range(int(ranks))]
ray.get([worker.train.remote(meeting | {"RANK": str(n)}, mistakes) for n, worker in enumerate(workers)])
