"""The raw cells, as lines of a CSV file."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

COSTS = "costs"
"""The row of figures that each have a goal of their own."""


class Record(NamedTuple):
    """One cell."""

    level: str
    row: str
    size: str
    cells_of_size: int
    """How many cells the row has at this size, timed or not."""
    case: str
    mode: str
    unit: str
    nnc_with_llvm: float
    nnc: float
    peer: str
    """The fastest one."""
    peer_figure: float
    note: str
    """The other peers' figures, or a cost's goal."""

    @property
    def name(self) -> str:
        """What was run."""
        return ", ".join(filter(None, (self.case, self.size, self.mode)))

    def speedup(self, llvm: bool) -> float:
        """The fastest peer's time over nnc's."""
        return self.peer_figure / (self.nnc_with_llvm if llvm else self.nnc)


def read(path: Path) -> list[Record]:
    """No records if there is no file."""
    if not path.exists():
        return []
    types = Record.__annotations__
    with path.open(newline="", encoding="utf-8") as file:
        lines = csv.DictReader(file)
        return [Record(**{key: types[key](text) for key, text in line.items()}) for line in lines]


def write(path: Path, records: Iterable[Record], *, append: bool = False) -> None:
    """Figures keep four digits."""
    with path.open("a" if append else "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not append:
            writer.writerow(Record._fields)
        for record in records:
            writer.writerow(f"{v:.4g}" if isinstance(v, float) else v for v in record)
