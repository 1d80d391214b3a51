"""Starting ranks that talk over loopback."""

import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile


def make_environments(ranks):
    """The variables that torchrun would give each of `ranks`. With none, those of a lone process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "OMP_NUM_THREADS": "1",
        }
    sizes = {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    return [shared | sizes | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)] or [shared]


def fork_together(work, ranks=0):
    """Calls `work` in a fork, or in one for each of `ranks`. A new interpreter would take seconds to import torch."""

    def run(variables):
        os.environ.update(variables)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # Its threads did not survive the fork.
        work()

    processes = [
        multiprocessing.get_context("fork").Process(target=run, args=[each]) for each in make_environments(ranks)
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(300)
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()
            process.join()


def run_together(command, ranks=0, variables=None, folder=None):
    """Runs a command once or, as torchrun would, once for each of `ranks`. Gives what they all printed."""
    own = [os.environ | each | (variables or {}) for each in make_environments(ranks)]
    with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as err:
        processes = [subprocess.Popen(command, env=each, cwd=folder, stdout=out, stderr=err) for each in own]
        try:
            has_failed = any(process.wait(timeout=600) for process in processes)
        finally:
            for process in processes:
                process.kill()
        out.seek(0), err.seek(0)
        assert not has_failed, err.read()[-8000:]
        return out.read()
