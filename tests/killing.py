"""Killing a writer at a chosen change to the disk."""

import gc
import itertools
import os
import random
import shutil

from chunkstore import ChunkstoreError

CHANGES = ("pwrite", "ftruncate", "truncate", "replace", "rename", "unlink", "rmdir", "mkdir")
KILLED = 9


def start_child(work):
    """Forks a process that does the work, and gives its id."""
    if not (pid := os.fork()):
        status = 2
        try:
            gc.freeze()  # A collection would copy every page of the parent.
            work()
            status = 0
        except ChunkstoreError:
            status = 1
        finally:
            os._exit(status)
    return pid


def exit_status(pid):
    """0, 1 for one of our errors, and anything else for a crash or a failed assertion."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def in_child(work):
    return exit_status(start_child(work))


def dying_at(point, work):
    """Dies at its change to the disk with this number. Half of a write gets through."""

    def dying():
        counter = itertools.count()

        def wrap(name, real):
            def call(*arguments, **options):
                if next(counter) == point:
                    if name == "pwrite" and len(arguments[1]) > 4096:
                        real(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
                    os._exit(KILLED)
                return real(*arguments, **options)

            return call

        for name in CHANGES:
            setattr(os, name, wrap(name, getattr(os, name)))
        work()

    return dying


def kill_points(exhaustive, stride):
    return (
        itertools.count()
        if exhaustive
        else itertools.accumulate(map(random.Random(0).randint, itertools.repeat(1), itertools.repeat(stride)))
    )


def partial_of(path):
    return path.with_name(path.name + ".partial")


def reset(path, original=None):
    for each in (path, partial_of(path)):
        shutil.rmtree(each) if each.is_dir() else each.unlink(missing_ok=True)
    if original:
        (shutil.copytree if original.is_dir() else shutil.copyfile)(original, path)
