"""The message for a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of a package that comes with an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which comes with the {extra} extra; "
            f"in nnc's source folder, run: pip install '.[{extra}]'"
        ) from error
