import pytest
from hypothesis import HealthCheck, settings

import nnc

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def any_threads():
    """Lets a test set the thread count."""
    threads = nnc.info()["threads"]
    yield
    nnc.set_threads(threads)
