"""Runs the benchmarks, records each cell, and brings docs/performance.md up to date."""

import gc
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path

import click
import numpy as np

import nnc
from benchmarks import costs, records, report
from benchmarks.cases import Case
from benchmarks.measuring import WITH_LLVM, WITHOUT_LLVM, measure, start_worker
from benchmarks.records import COSTS, Record
from benchmarks.rows import Row, rows
from benchmarks.schedule import in_turns

CSV = Path(__file__).with_name("cells.csv")
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
LEVEL = nnc.info()["cpu_level"]

_SLOW_CASE_SECONDS = 0.5


def _cost_records() -> Iterator[Record]:
    for what, ours, beside, theirs, goal, unit in costs.run():
        yield Record(LEVEL, COSTS, "", 0, what, "", unit, float("nan"), ours, beside, theirs, goal)


def _record(row: str, case: Case, total: int, mode: str, seconds: dict[str, float]) -> Record:
    times = {name: seconds[name] * 1e6 for name in sorted(seconds, key=seconds.__getitem__)}
    ours = times.pop(WITH_LLVM), times.pop(WITHOUT_LLVM)
    best, *others = times.items()
    note = "; ".join(f"{name} {figure:.4g}" for name, figure in others)
    return Record(LEVEL, row, case.size, total, case.name, mode, "µs", *ours, *best, note)


def _timed_records(
    chosen: Mapping[str, Row], only: str, done: set[tuple[str, ...]], deadline: float
) -> Iterator[Record | None]:
    """The records of the cases that match and are not done. A case that fails gives None."""
    groups, totals = defaultdict(list), defaultdict(int)
    for name, row in chosen.items():
        for case in row.cases():
            totals[name, case.size] += case.cells
            matches = re.search(only, f"{case.name}, {case.size}")
            if matches and (name, case.name, case.size) not in done:
                groups[name, case.size].append(case)
    worker = start_worker()
    for key, case in in_turns(groups, {key: chosen[key[0]].share for key in groups}, deadline):
        start = time.monotonic()
        try:
            yield from [_record(key[0], case, totals[key], *cell) for cell in measure(case, worker)]
        except Exception as error:  # one failure must not cost the rest of a long run
            print(f"FAILED {case.name}, {case.size}: {error!r}", file=sys.stderr)
            worker = start_worker() if isinstance(error, BrokenExecutor) else worker
            yield None
        if time.monotonic() - start > _SLOW_CASE_SECONDS:
            gc.collect()
    worker.shutdown()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*rows(), COSTS]))
@click.option("--minutes", default=7.0, show_default=True, help="Start no case after this, or inf.")
@click.option("--resume", is_flag=True, help="Keep the recorded cells, and time the missing ones.")
@click.option("--only", help="Print the cases that match, such as 'ewexp, float32'; record none.")
@click.option("--model", "models", multiple=True, type=Path, help="An ONNX file, for `models`.")
def main(
    names: Sequence[str], minutes: float, resume: bool, only: str | None, models: Sequence[Path]
) -> None:
    """Time nnc beside its peers, in the named rows or in all."""
    os.environ["NNC_LLVM"] = "0"
    np.seterr(all="ignore")
    deadline, every_row = time.monotonic() + 60 * minutes, rows(models)
    recording = only is None
    names = names or [name for name in (*every_row, COSTS) if models or name != "models"]
    found = records.read(CSV) if recording else []
    found = [each for each in found if resume or each.level != LEVEL or each.row not in names]
    done = {(each.row, each.case, each.size) for each in found if each.level == LEVEL}
    if recording:
        records.write(CSV, found)

    def measured() -> Iterator[Record | None]:
        if COSTS in names and not only and not any(row == COSTS for row, _, _ in done):
            yield from _cost_records()
        chosen = {name: row for name, row in every_row.items() if name in names}
        yield from _timed_records(chosen, only or "", done, deadline)

    failures = 0
    for record in measured():
        if record is None:
            failures += 1
            continue
        figures = f"{record.nnc_with_llvm:.4g} with LLVM, {record.nnc:.4g} without"
        beside = f"{record.peer} {record.peer_figure:.4g} {record.unit}"
        print(f"{record.name}: {figures}, {beside}", file=sys.stderr)
        found.append(record)
        if recording:
            records.write(CSV, [record], append=True)
    if found:
        print(report.tables(found, every_row))
    if found and recording:
        report.update_page(PAGE, found, every_row)
    if failures:
        raise click.ClickException(f"{failures} cases failed; see the lines with FAILED above")


main()
