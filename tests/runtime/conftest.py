import pytest

import nnc


@pytest.fixture(autouse=True)
def _restore_threads():
    threads = nnc.info()["threads"]
    yield
    nnc.set_threads(threads)
