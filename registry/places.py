"""Where something was declared."""

import sys
from types import CodeType, FrameType
from typing import NamedTuple


class Place(NamedTuple):
    """A line of a file, and the run of a module or of a notebook's cell that reached it."""

    file: str
    line: int
    module: str
    run: CodeType | None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def __repr__(self) -> str:
        return repr(str(self))

    def repeats(self, earlier: "Place") -> bool:
        """Whether this is the earlier declaration again, even in an edited cell or module."""
        run_again = self.run and earlier.run and self.run is not earlier.run
        same_line = (self.file, self.line) == (earlier.file, earlier.line)
        return self.module == earlier.module and bool(same_line or run_again)


def caller() -> Place:
    """The place that is calling nnc's declaring functions."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _module_of(frame).startswith(("nnc.registry.", "nnc.graph.")):
        frame = frame.f_back
    at_top_level = frame.f_code.co_name == "<module>"
    run = frame.f_code if at_top_level else None
    return Place(frame.f_code.co_filename, frame.f_lineno, _module_of(frame), run)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
