"""Fits the polynomials of exp and log, and prints commands/ew/polynomials.pxd.

python tools/fit_coefficients.py > commands/ew/polynomials.pxd
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

GRID = 600
ROUNDS = 200


class Fit(NamedTuple):
    """A polynomial near `target` on an interval, where an error in it costs `weight` times that."""

    name: str
    meaning: str
    ctype: str
    degree: int
    interval: tuple[Any, Any]
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]


def fits() -> list[Fit]:
    """The weights turn an error in the polynomial into a relative error in the result."""
    edge = mp.ln2 / 2 * (1 + mp.mpf(2) ** -10)
    root = mp.sqrt(2)

    def exp_tail(ctype: str, degree: int) -> Fit:
        return Fit(
            f"exp_tail_{ctype}",
            "(exp(x) - 1 - x) / x**2 for |x| <= log(2) / 2",
            ctype,
            degree,
            (-edge, edge),
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / mp.exp(x),
        )

    return [
        exp_tail("float", 4),
        exp_tail("double", 9),
        Fit(
            "log_tail_float",
            "(log(1 + x) - x) / x**2 for sqrt(1/2) <= 1 + x <= sqrt(2)",
            "float",
            8,
            (1 / root - 1, root - 1),
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: abs(x**2 / mp.log1p(x)),
        ),
        Fit(
            "atanh_tail_double",
            "(2 atanh(s) / s - 2) / x, where x = s**2 and |s| <= 3 - 2 sqrt(2)",
            "double",
            6,
            (mp.mpf(0), (3 - 2 * root) ** 2),
            lambda x: (2 * mp.atanh(mp.sqrt(x)) / mp.sqrt(x) - 2) / x,
            lambda x: x / 2,
        ),
    ]


def minimax(basis: Any, errors: Any) -> Any:
    """Lawson's iteration: least squares, with ever more weight where the error is largest."""
    emphasis = np.ones(len(errors))
    for _ in range(ROUNDS):
        root = np.sqrt(emphasis)
        step = np.linalg.lstsq(basis * root[:, None], errors * root)[0]
        emphasis *= np.abs(basis @ step - errors) + np.finfo(float).tiny
        emphasis = emphasis / emphasis.max() + 1e-9
    return step


def rounded_coefficients(fit: Fit) -> list[float]:
    """Round the lowest coefficient, then refit the others to make up for it, and so on."""
    low, high = fit.interval
    grid = [low + (high - low) * mp.sinpi((i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    points = [(x, fit.target(x), fit.weight(x)) for x in grid]
    basis = np.array([[w * (x / high) ** p for p in range(fit.degree + 1)] for x, _, w in points])
    coefficients = [mp.mpf(0)] * (fit.degree + 1)
    # Each fit is of the error that is left, so float64 is precise enough after the first.
    for lowest in (0, *range(fit.degree + 1)):
        errors = [(target - mp.polyval(coefficients[::-1], x)) * w for x, target, w in points]
        step = minimax(basis[:, lowest:].astype(float), np.array(errors, float))
        for power, change in enumerate(step, lowest):
            coefficients[power] += change / high**power
        with mp.workprec(24 if fit.ctype == "float" else 53):
            coefficients[lowest] = +coefficients[lowest]
    return [float(coefficient) for coefficient in coefficients]


def source(fit: Fit) -> str:
    """A Cython function. Odd and even terms form two chains, which the processor overlaps."""
    fma = "fmaf" if fit.ctype == "float" else "fma"
    first, *rest = rounded_coefficients(fit)
    lines = [
        f"cdef inline {fit.ctype} {fit.name}({fit.ctype} x) noexcept nogil:",
        f'    """{fit.meaning}"""',
        f"    cdef {fit.ctype} square = x * x, odd, even",
    ]
    for name, terms in (("odd", rest[0::2]), ("even", rest[1::2])):
        lines.append(f"    {name} = {terms[-1]!r}")
        lines += [f"    {name} = {fma}({name}, square, {term!r})" for term in terms[-2::-1]]
    lines.append(f"    return {fma}({fma}(even, x, odd), x, {first!r})")
    return "\n".join(lines)


if __name__ == "__main__":
    mp.mp.dps = 50
    print("# Written by tools/fit_coefficients.py.\n\nfrom libc.math cimport fma, fmaf")
    for each in fits():
        print(f"\n\n{source(each)}")
