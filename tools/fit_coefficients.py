"""Fits the polynomials of a family's formulas, and prints its coefficients.py.

python tools/fit_coefficients.py functions | ruff format - > commands/functions/coefficients.py

A new fit changes the last bits of results, so run this only to add or mend a function.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

GRID = 600
ROUNDS = 200

Entry = tuple[str, str, Any]
"""A name, what it means, and its value."""


class Fit(NamedTuple):
    """A polynomial near `target` on an interval, where an error in it costs `weight` times that."""

    degree: int
    interval: tuple[Any, Any]
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any] | None = None
    """By default, the error is relative."""
    precision: int = 53
    in_two_parts: int = 0
    """How many of the lowest coefficients are a float64 and what its rounding lost."""


def ew() -> Iterator[Entry]:
    """For exp and log. The weights turn an error of a fit into a relative error of the result."""
    edge, root = mp.ln2 / 2 * (1 + mp.mpf(2) ** -10), mp.sqrt(2)
    tail = Fit(9, (-edge, edge), lambda x: (mp.expm1(x) - x) / x**2, lambda x: x**2 / mp.exp(x))
    fits = {"float32": tail._replace(degree=4, precision=24), "float64": tail}
    yield "EXP_TAIL", "(exp(x) - 1 - x) / x**2 for |x| <= log(2) / 2", fits
    tail = Fit(
        8,
        (1 / root - 1, root - 1),
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: abs(x**2 / mp.log1p(x)),
        precision=24,
    )
    yield "LOG_TAIL", "(log(1 + x) - x) / x**2 for sqrt(1/2) <= 1 + x <= sqrt(2)", {"float32": tail}
    tail = Fit(6, (0, (3 - 2 * root) ** 2), lambda x: (_atanh_ratio(x) - 2) / x, lambda x: x / 2)
    meaning = "(2 atanh(s) / s - 2) / x, where x = s**2 and |s| <= 3 - 2 sqrt(2)"
    yield "ATANH_TAIL", meaning, {"float64": tail}


def functions() -> Iterator[Entry]:
    """For the formulas in wide arithmetic, where float32 is worked out in float64."""
    edge, quarter = mp.ln2 / 2 * 1.001, (mp.pi / 4 * 1.001) ** 2
    yield "LOG_OF_2", "log(2)", _parts(mp.ln2)
    yield "HALF_PI", "pi / 2", _parts(mp.pi / 2, 3)
    yield "TWO_OVER_ROOT_PI", "2 / sqrt(pi)", _parts(2 / mp.sqrt(mp.pi))
    yield "TWO_OVER_PI_SCALE", "Keeps the last part of TWO_OVER_PI from underflowing", 2.0**200
    with mp.workprec(1400):
        chunks = [int(mp.ldexp(2 / mp.pi, 53 * n)) % 2**53 for n in range(1, 23)]
    parts = tuple(float(mp.ldexp(chunk, 200 - 53 * n)) for n, chunk in enumerate(chunks, 1))
    yield "TWO_OVER_PI", "2 / pi, scaled, in parts of 53 bits", parts
    fits = _for_both(lambda x: mp.expm1(x) / x, (-edge, edge), 6, 11, 2)
    yield "EXPM1_RATIO", "(exp(x) - 1) / x for |x| <= log(2) / 2", fits
    fits = _for_both(_atanh_ratio, (0, (3 - 2 * mp.sqrt(2)) ** 2 * 1.001), 4, 9, 3)
    yield "ATANH_RATIO", "2 atanh(s) / s in powers of s**2, for |s| <= 3 - 2 sqrt(2)", fits
    fits = _for_both(lambda x: mp.sinc(mp.sqrt(x)), (0, quarter), 3, 6, 1)
    yield "SINE_RATIO", "sin(r) / r in powers of r**2, for |r| <= pi / 4", fits
    fits = _for_both(lambda x: mp.cos(mp.sqrt(x)), (0, quarter), 4, 7, 2)
    yield "COSINE", "cos(r) in powers of r**2, for |r| <= pi / 4", fits
    ends = {"float32": 4.0, "float64": 6.0}
    yield "ERF_RANGE", "From here on, erf rounds to 1", ends
    fits = {"float32": _erfc_rate(ends["float32"], 9, 0), "float64": _erfc_rate(6.0, 28, 6)}
    yield "ERFC_RATE", "-log(erfc(t)) / t, in powers of t's distance from the range's middle", fits


def activations() -> Iterator[Entry]:
    """For swish and gelu."""
    scale, cubic, knee = mp.sqrt(8 / mp.pi), mp.mpf("0.044715"), 4.0
    yield "GELU_SCALE", "2 sqrt(2 / pi)", _parts(scale)
    yield "GELU_CUBIC", "0.044715", _parts(cubic)
    meaning = "The x at which x * sigmoid(u) is least, and exp(u) there"
    yield "SWISH_MINIMUM", meaning, _minimum(lambda x: x)
    yield "TANH_GELU_MINIMUM", meaning, _minimum(lambda x: scale * (x + cubic * x**3))
    least = mp.findroot(lambda x: mp.ncdf(x) + x * mp.npdf(x), -0.75)
    yield "GELU_MINIMUM", "The x at which gelu is least", _parts(least)
    ends = {"float32": 22.0, "float64": 56.0}
    yield "NORMAL_RANGE", "From here on, no gradient can make up for the normal tail", ends
    yield "NORMAL_KNEE", "The polynomials below are in powers of (t - knee) / (t + knee)", knee

    def fits(target: Callable[[Any], Any], *degrees: int) -> dict[str, Fit]:
        return {
            dtype: Fit(
                degree,
                (-1, mp.mpf(end - knee) / (end + knee)),
                lambda q: target(knee * (1 + q) / (1 - q)),
                in_two_parts=4 * (dtype == "float64"),
            )
            for (dtype, end), degree in zip(ends.items(), degrees, strict=True)
        }

    def tail(t: Any) -> Any:
        return mp.ncdf(-t) * mp.exp(t * t / 2)

    meaning = "The normal tail past t, times exp(t**2 / 2) * (t + knee)"
    yield "NORMAL_TAIL", meaning, fits(lambda t: tail(t) * (t + knee), 9, 23)
    meaning = "gelu's slope at x = -t, times exp(t**2 / 2) / (x - minimum)"
    yield "GELU_SLOPE", meaning, fits(lambda t: (tail(t) - t * mp.npdf(0)) / (-t - least), 9, 20)


def _atanh_ratio(square: Any) -> Any:
    return 2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square)


def _erfc_rate(end: float, degree: int, in_two_parts: int) -> Fit:
    middle = mp.mpf(end) / 2
    return Fit(
        degree,
        (-middle, middle),
        lambda x: -mp.log(mp.erfc(x + middle)) / (x + middle),
        lambda x: (x + middle) * mp.erfc(x + middle) / mp.erf(x + middle),
        in_two_parts=in_two_parts,
    )


def _minimum(u: Callable[[Any], Any]) -> tuple[Any, Any]:
    x = mp.findroot(lambda x: 1 + mp.exp(u(x)) + x * mp.diff(u, x), -1)
    return _parts(x), _parts(mp.exp(u(x)))


def _for_both(target: Any, interval: Any, low: int, high: int, in_two_parts: int) -> dict[str, Fit]:
    wide = Fit(high, interval, target, in_two_parts=in_two_parts)
    return {"float32": Fit(low, interval, target), "float64": wide}


def _parts(number: Any, count: int = 2) -> tuple[float, ...]:
    """float64 values that add up to a number, each being what the ones before it miss."""
    return (float(number), *_parts(number - float(number), count - 1)) if count else ()


def minimax(basis: Any, errors: Any) -> Any:
    """Lawson's iteration: least squares, with ever more weight where the error is largest."""
    emphasis = np.ones(len(errors))
    for _ in range(ROUNDS):
        root = np.sqrt(emphasis)
        step = np.linalg.lstsq(basis * root[:, None], errors * root)[0]
        emphasis *= np.abs(basis @ step - errors) + np.finfo(float).tiny
        emphasis = emphasis / emphasis.max() + 1e-9
    return step


def rounded_coefficients(fit: Fit) -> tuple[Any, ...]:
    """Round the lowest coefficient, then refit the others to make up for it, and so on."""
    low, high = map(mp.mpf, fit.interval)
    grid = [low + (high - low) * mp.sinpi((i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    targets = list(map(fit.target, grid))
    weights = list(map(fit.weight, grid)) if fit.weight else [1 / abs(y) for y in targets]
    points = list(zip(grid, targets, weights, strict=True))
    basis = np.array([[w * (x / high) ** p for p in range(fit.degree + 1)] for x, _, w in points])
    coefficients = [mp.mpf(0)] * (fit.degree + 1)
    # Each fit is of the error that is left, so float64 is precise enough after the first.
    for lowest in (0, *range(fit.degree + 1)):
        errors = [(target - mp.polyval(coefficients[::-1], x)) * w for x, target, w in points]
        step = minimax(basis[:, lowest:].astype(float), np.array(errors, float))
        for power, change in enumerate(step, lowest):
            coefficients[power] += change / high**power
        with mp.workprec(106 if lowest < fit.in_two_parts else fit.precision):
            coefficients[lowest] = +coefficients[lowest]
    worst = float(mp.log(max(map(abs, errors)), 2))
    print(f"degree {fit.degree}: the worst error is 2**{worst:.1f}", file=sys.stderr)
    return tuple(
        _parts(each) if power < fit.in_two_parts else float(each)
        for power, each in enumerate(coefficients)
    )


def _fitted(value: Any) -> Any:
    if isinstance(value, dict):
        return {dtype: _fitted(each) for dtype, each in value.items()}
    return rounded_coefficients(value) if isinstance(value, Fit) else value


if __name__ == "__main__":
    mp.mp.dps = 60
    print('"""Written by tools/fit_coefficients.py. Polynomials start with the lowest power."""')
    print("\nfrom typing import Any")
    for name, meaning, value in {f.__name__: f for f in (ew, functions, activations)}[
        sys.argv[1]
    ]():
        annotation = ": dict[str, Any]" if isinstance(value, dict) else ""
        print(f"\n# {meaning}\n{name}{annotation} = {_fitted(value)!r}")
