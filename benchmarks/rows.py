"""The rows of the summary, with their goals."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import chains, core, models, products, registered, sums, training
from benchmarks.cases import Case


class Row(NamedTuple):
    """One kind of work."""

    title: str
    cases: Callable[[], Iterable[Case]]
    goals: str
    """For the geometric mean and the worst cell."""
    share: float = 1
    """The weight of each of its sizes, when time is short."""


def rows(model_files: Sequence[Path] = ()) -> dict[str, Row]:
    """By their names on the command line."""
    return {
        "core": Row("the core commands", core.cases, "3, 0.9", share=5),
        "rough": Row(
            "the core with zeros and subnormals", partial(core.cases, True), "3, 0.9", 0.5
        ),
        "sums": Row("broadcasts, sums and scatters", sums.cases, "none"),
        "chains": Row("fused chains", chains.cases, "4, 1", share=2),
        "commands": Row(
            "other element-wise commands, reductions, rows", registered.cases, "2, 0.9"
        ),
        "products": Row("`gemm` and convolution", products.cases, "1.1, 0.9"),
        "training": Row("a training step", training.cases, "2, 1", share=3),
        "models": Row("ONNX models", partial(models.cases, model_files), "1.25, 1"),
    }
