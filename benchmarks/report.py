"""Tables and a plot of measurements."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurements import HEADER, Measurement, geometric_mean

WORST_CELL_GOAL = 0.9


def _distinct(cells: list[Measurement], fact: str) -> list[str]:
    return list(dict.fromkeys(cell.facts[fact] for cell in cells))


def _where(cells: list[Measurement], **facts: str) -> list[Measurement]:
    return [cell for cell in cells if facts.items() <= cell.facts.items()]


def _table(cells: list[Measurement], facts: list[str]) -> Iterator[str]:
    sizes = _distinct(cells, "elements")
    yield f"| elements | {' | '.join(sizes)} | all |"
    yield "| --- " * (len(sizes) + 2) + "|"
    groups = [(v, _where(cells, **{fact: v})) for fact in facts for v in _distinct(cells, fact)]
    for name, group in [*groups, ("**all**", cells)]:
        columns = [*(_where(group, elements=size) for size in sizes), group]
        means = (f"{geometric_mean(column):.2f}" if column else "" for column in columns)
        yield f"| {name} | {' | '.join(means)} |"


def summary(cells: list[Measurement]) -> Iterator[str]:
    """Geometric means of the speedups, then the cells that lose."""
    facts = [fact for fact in ("command", "dtype", "layout") if fact in cells[0].facts]
    for mode in _distinct(cells, "mode") if "mode" in cells[0].facts else [""]:
        yield f"\nSpeedup over the fastest peer{mode and ', '}{mode}:\n"
        yield from _table(_where(cells, mode=mode) if mode else cells, facts)
    losing = sorted((c for c in cells if c.speedup < 1), key=lambda c: c.speedup)
    below_goal = sum(cell.speedup < WORST_CELL_GOAL for cell in cells)
    yield f"\nOf {len(cells)} cells, {len(losing)} lose, {below_goal} below {WORST_CELL_GOAL}x.\n"
    if losing:
        yield HEADER
        yield from map(str, losing)


def plot(cells: list[Measurement], path: Path) -> None:
    """Every cell's speedup over its size, with each layout's geometric mean."""
    from matplotlib.figure import Figure

    modes, sizes = _distinct(cells, "mode"), _distinct(cells, "elements")
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    panels = figure.subplots(1, len(modes), sharey=True, squeeze=False)[0]
    for panel, mode in zip(panels, modes, strict=True):
        for number, layout in enumerate(_distinct(cells, "layout")):
            groups = [_where(cells, mode=mode, layout=layout, elements=size) for size in sizes]
            placed = [(i + 0.14 * (number - 1.5), g) for i, g in enumerate(groups) if g]
            points = [(x, cell.speedup) for x, group in placed for cell in group]
            panel.scatter(*zip(*points, strict=True), s=9, alpha=0.35, linewidths=0)
            means = [(x, geometric_mean(group)) for x, group in placed]
            panel.plot(*zip(*means, strict=True), marker="_", markersize=12, label=layout)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.axhline(2, color="grey", linewidth=0.8, linestyle=":")
        panel.set(title=f"{mode} calls", xlabel="elements")
        panel.set_xticks(range(len(sizes)), sizes)
        panel.set_yscale("log", base=2)
        panel.yaxis.set_major_formatter("{x:g}x")
    panels[0].set_ylabel("speedup over the fastest peer")
    panels[0].legend()
    figure.savefig(path, dpi=110)
