import os

import pytest


@pytest.fixture
def no_fsync(monkeypatch):
    """For tests that commit many times. Only a power cut could tell the difference."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)
