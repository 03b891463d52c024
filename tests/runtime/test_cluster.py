import os
import signal
import socket
import subprocess
import sys

JOINING = """
import sys, jax
from jaxpretrain.cli.common import join_cluster
join_cluster(False, sys.argv[1], 2, int(sys.argv[2]))
print("GPUs", jax.config.values["jax_cuda_visible_devices"], flush=True)
sys.stdin.read()
"""


def test_processes_that_join_take_a_gpu_each_and_kill_stops_them():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    variables = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    variables |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "2,3"}
    options = {"env": variables, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    first, second = (
        subprocess.Popen([sys.executable, "-c", JOINING, address, rank], **options) for rank in "01"
    )
    with first, second:
        try:
            for rank, own in enumerate((first, second)):
                assert next(line for line in own.stdout if "GPUs" in line) == f"GPUs {rank}\n"
            second.terminate()
            assert second.wait(60) == -signal.SIGTERM
        finally:
            first.kill()
            second.kill()
