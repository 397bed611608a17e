import pytest


@pytest.fixture(autouse=True)
def _restore_threads(any_threads):
    """Every test here may set the thread count."""
