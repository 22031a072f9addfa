"""A Ray cluster of two workers on loopback. It prints its address, and ends with its input.

Given a line, it kills a worker that is in the middle of a problem.
"""

import contextlib
import sys
import time

# Ray brings psutil with it, so it comes first.
import ray  # isort: skip
import psutil
from ray._private.node import Node

# Even with the dashboard and the usage statistics off, this process asks the clouds' metadata
# services where it is running.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *_, **__: None


def kill_a_busy_worker():
    while True:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith("ray::_Actor.run"):
                    return process.kill()
        time.sleep(0.02)


context = ray.init(
    "local",
    num_cpus=2,
    num_gpus=0,
    include_dashboard=False,
    object_store_memory=80 * 2**20,
    log_to_driver=False,
    _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
for _ in sys.stdin:
    kill_a_busy_worker()
ray.shutdown()
