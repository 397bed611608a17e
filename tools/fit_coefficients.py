"""Fits the polynomials of exp and log, and prints commands/ew/polynomials.pxd.

python tools/fit_coefficients.py > commands/ew/polynomials.pxd
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import mpmath as mp

GRID = 1200
ROUNDS = 6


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


def minimax(points: list[tuple[Any, Any, Any]], powers: range) -> list[Any]:
    """Remez exchange over `(x, target, weight)` points, for the coefficients of `powers`."""
    # With the sign of the lowest power, the error of the best fit alternates.
    signs = [mp.sign(x) ** powers[0] for x, _, _ in points]
    count = len(powers) + 1
    chosen = [len(points) * (2 * i + 1) // (2 * count + 1) for i in range(count)]
    for _ in range(ROUNDS):
        rows = [
            [points[i][0] ** power for power in powers] + [(-1) ** n * signs[i] / points[i][2]]
            for n, i in enumerate(chosen)
        ]
        coefficients = list(mp.lu_solve(rows, [points[i][1] for i in chosen]))[:-1]
        errors = [
            (mp.polyval(coefficients[::-1], x) * x ** powers[0] - target) * weight * sign
            for (x, target, weight), sign in zip(points, signs, strict=True)
        ]
        turns = [i for i in range(1, len(errors)) if errors[i - 1] * errors[i] < 0]
        spans = pairwise([0, *turns, len(errors)])
        chosen = [max(range(*span), key=lambda i: abs(errors[i])) for span in spans]
        while len(chosen) > count:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)
    return coefficients


def rounded_coefficients(fit: Fit) -> list[float]:
    """Round the lowest coefficient, then refit the others to make up for it, and so on."""
    low, high = fit.interval
    grid = [low + (high - low) * mp.sinpi((i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    points = [(x, fit.target(x), fit.weight(x)) for x in grid]
    coefficients = []
    for power in range(fit.degree + 1):
        best = minimax(points, range(power, fit.degree + 1))[0]
        with mp.workprec(24 if fit.ctype == "float" else 53):
            coefficient = +best
        coefficients.append(float(coefficient))
        points = [(x, target - coefficient * x**power, weight) for x, target, weight in points]
    return coefficients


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
