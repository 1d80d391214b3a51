import os
import threading

import pytest

from chunkstore.io.remote import fetcher


@pytest.fixture(autouse=True)
def fetch_threads_end_soon(monkeypatch):
    """The check for leaked threads collects garbage for as long as any is left."""
    monkeypatch.setattr(fetcher, "IDLE_SECONDS", 0.02)
    yield
    for thread in threading.enumerate():
        if thread.name == "chunkstore-fetch":
            thread.join(1)


@pytest.fixture
def no_fsync(monkeypatch):
    """For tests that commit many times. Only a power cut could tell the difference."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)
