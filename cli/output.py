"""Printing reports, for people and as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

import click

from ..registry.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def echo_lines(lines: Iterable[str]) -> None:
    """Print each line as `printable` text."""
    click.echo("\n".join(map(printable, lines)))


def echo_json(report: Any) -> None:
    """Print a report as one line."""
    click.echo(json_text(report))


def json_text(report: Any) -> str:
    """Strict JSON. It has no such numbers, so "inf", "-inf" and "nan" are strings."""
    import json  # most calls never need it, and `nnc validate` counts its milliseconds

    return json.dumps(_finite(report), allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return value


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    """Rows of equal length as lines, with the columns aligned."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
