import pytest


@pytest.fixture
def store_path(request, tmp_path):
    """Targets are planned before a backend has any part, so only the tests that ask for both get both."""
    return tmp_path / f"store{getattr(request, 'param', '.h5')}"
