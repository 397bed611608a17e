"""ccv's element-wise commands: the four operations, the square root, exp and log."""

from . import arithmetic, exponential

__all__ = ["arithmetic", "exponential"]
