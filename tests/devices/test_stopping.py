"""A process that has joined a job still ends when it is told to."""

import signal
import socket

from tests.support import start

WAITING = """
import sys, time
from credal_jax.cli.flags import join_hosts
join_hosts({"coordinator": sys.argv[1], "processes": 1, "process": 0})
print("joined", flush=True)
time.sleep(30)
"""


def test_kill_ends_a_process_that_has_joined():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with start("-c", WAITING, address, JAX_PLATFORMS="cpu") as process:
        assert process.stdout.readline() == "joined\n"
        process.terminate()
        assert process.wait() == -signal.SIGTERM
