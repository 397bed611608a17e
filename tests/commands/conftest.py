import pytest

import nnc


@pytest.fixture
def any_threads():
    """Lets a test set the thread count."""
    threads = nnc.info()["threads"]
    yield
    nnc.set_threads(threads)
