"""Errors that point at the line of the user's code which cannot be traced."""

import linecache
import sys
from types import FrameType

from ...registry.errors import Error, GraphError

_LIBRARIES = ("nnc", "numpy", "scipy", "pandas", "xarray", "sklearn", *sys.stdlib_module_names)

_NO_VALUES = {
    "bool": (
        "a symbol has no values, so it is neither true nor false. Choose with np.where(condition, "
        "a, b), join conditions with & and |, or name the argument in jit's static_argnums"
    ),
    "number": (
        "a symbol has no values, so it cannot become a Python number. Use NumPy's functions in "
        "place of math's, return the symbol to see its value, or name the argument in jit's "
        "static_argnums. To store it in an array, make that with np.zeros(shape, like=symbol)"
    ),
    "array": (
        "a symbol has no values, so it cannot become a NumPy array. Leave out np.asarray, join "
        "symbols with np.stack, index an array with nnc.index_select(array, symbol), and assign "
        "into np.zeros(shape, like=symbol). To see values, return the symbol or compile the graph"
    ),
}


class NoValuesError(GraphError, TypeError):
    """A symbol was asked for its values. Python's conversions are expected to raise TypeError."""


def refusal(message: str, kind: type[Error] = GraphError) -> Error:
    """An error whose message ends with the user's line that led here."""
    frame, _ = _users_frame()
    if frame is None:
        return kind(message)
    path, line = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(path, line, frame.f_globals).strip()
    return kind(f"{message}\n  at {path}:{line}" + (f": {source}" if source else ""))


def no_values(wanted: str) -> Error:
    """The refusal to turn a symbol into a "bool", a "number" or an "array"."""
    _, called = _users_frame()
    if called is None or _package_of(called) == "nnc":
        return refusal(_NO_VALUES[wanted], NoValuesError)
    return refusal(
        f"{_package_of(called)}'s {called.f_code.co_name} computes at once, and a symbol has no "
        "values. Write this step with NumPy's functions or nnc's commands (see `nnc list`), "
        "join a list of symbols with np.stack, and give tables as arrays, with .to_numpy()",
        NoValuesError,
    )


def _users_frame() -> tuple[FrameType | None, FrameType | None]:
    """The innermost frame that is not a library's, and the frame that it called."""
    frame: FrameType | None = sys._getframe(1)
    called = None
    while frame and _package_of(frame) in _LIBRARIES:
        frame, called = frame.f_back, frame
    return frame, called


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
