"""Starting ranks that talk over loopback."""

import os
import socket
import subprocess
import sys
import tempfile


def run_together(command, ranks=0, variables=None, folder=None):
    """Runs a command once or, as torchrun would, once for each of `ranks`. Gives what they all printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            **(variables or {}),
        }
    sizes = {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    own = [sizes | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)] or [{}]
    with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as err:
        processes = [subprocess.Popen(command, env=shared | each, cwd=folder, stdout=out, stderr=err) for each in own]
        try:
            has_failed = any(process.wait(timeout=600) for process in processes)
        finally:
            for process in processes:
                process.kill()
        out.seek(0), err.seek(0)
        assert not has_failed, err.read()[-8000:]
        return out.read()
