"""Dimensions that are names, or expressions in names.

An expression is a polynomial with integer coefficients. Its factors are names, floor quotients,
minima, maxima and broadcasts. Terms and factors are sorted, so equal polynomials compare equal.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from keyword import iskeyword
from typing import Any, NamedTuple, NoReturn

from .errors import LimitError, ShapeError

MAX_DIMENSION = 2**63 - 1
NAME_JOINER = "|"
"""Two names broadcast to a third dimension, such as "m|n": whichever of them is not 1."""

_LONGEST_TEXT = 400
"""A longer expression becomes a name of its own, which bounds the depth and cost of all others."""


class _Factor(NamedTuple):
    text: str
    function: str
    """"name", or a key of `_FUNCTIONS`."""
    operands: tuple[Any, ...]
    never_negative: bool


_Monomial = tuple[_Factor, ...]
_Terms = dict[_Monomial, int]


class Symbolic(str):
    """A name or an expression: a string that has `+ - * // %` with integers and its own kind.

    It equals the plain string of its text. Two of them are equal only if they mean the same, so
    the name "2*n" is not twice `n`.
    """

    __slots__ = ("terms",)
    __array_ufunc__ = None  # so that `np.int64(2) * n` reaches __rmul__
    __hash__ = str.__hash__
    terms: _Terms

    def __new__(cls, text: str, terms: _Terms) -> "Symbolic":
        made = super().__new__(cls, text)
        made.terms = terms
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbolic, (str(self), self.terms)

    @property
    def is_name(self) -> bool:
        """Whether this is a bare name."""
        factor = _lone_factor(self)
        return factor is not None and factor.function == "name"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Symbolic):
            return self.terms == other.terms
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not operator.eq(self, other)

    def _refuse_order(self, other: Any) -> NoReturn:
        raise ShapeError(f"the dimension {self} has no size until a call, so it cannot be compared")

    __lt__ = __le__ = __gt__ = __ge__ = _refuse_order

    def __add__(self, other: Any) -> Any:
        return str(self) + other if type(other) is str else _operate(_add, self, other)

    def __radd__(self, other: Any) -> Any:
        return other + str(self) if type(other) is str else _operate(_add, other, self)

    def __sub__(self, other: Any) -> Any:
        return _operate(_subtract, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _operate(_subtract, other, self)

    def __neg__(self) -> Any:
        return _subtract(0, self)

    def __mul__(self, other: Any) -> Any:
        return _operate(_multiply, self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Any) -> Any:
        return _operate(_floor_divide, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _operate(_floor_divide, other, self)

    def __mod__(self, other: Any) -> Any:
        return _operate(_remainder, self, other)

    def __rmod__(self, other: Any) -> Any:
        return _operate(_remainder, other, self)


Dimension = int | Symbolic
Sizes = Mapping[Symbolic, int]
"""The size of each name. An expression may have an entry too, if its names have none."""


def as_integer(value: Any) -> Dimension:
    """An integer of any sign, a name or an expression, as a parameter may hold."""
    if isinstance(value, Symbolic):
        return value
    if isinstance(value, str) and value:
        return _name(str(value))
    if isinstance(value, bool):
        raise TypeError("expected an integer or a name, not a bool")
    return operator.index(value)


def as_dimension(value: Any) -> Dimension:
    """A size from 0 up, a name or an expression."""
    try:
        dimension = as_integer(value)
    except TypeError:
        dimension = -1
    if isinstance(dimension, int) and dimension > MAX_DIMENSION:
        raise LimitError("a dimension is past the limit of 2**63 - 1")
    if isinstance(dimension, int) and dimension < 0:
        raise ShapeError(f"{value!r} is no dimension: give a size from 0 up, or a name")
    return dimension


def minimum(*dimensions: Any) -> Dimension:
    """The least of some integers and dimensions."""
    return _extreme("min", map(as_integer, dimensions))


def maximum(*dimensions: Any) -> Dimension:
    """The greatest of some integers and dimensions."""
    return _extreme("max", map(as_integer, dimensions))


def broadcast(*dimensions: Any) -> Dimension:
    """Whichever of some names and expressions turns out not to be 1."""
    distinct: dict[str, Dimension] = {}
    for dimension in map(as_integer, dimensions):
        factor = _lone_factor(dimension)
        for operand in factor.operands if factor and factor.function == "|" else [dimension]:
            distinct[_operand_text(operand)] = operand
    texts = sorted(distinct)
    if len(texts) == 1:
        return distinct[texts[0]]
    operands = tuple(distinct[text] for text in texts)
    return _from_factor(_Factor(NAME_JOINER.join(texts), "|", operands, True))


def names_in(value: Any) -> Iterator[Symbolic]:
    """The names in a dimension, a shape or a parameter, with repeats."""
    if isinstance(value, tuple):
        for item in value:
            yield from names_in(item)
    elif isinstance(value, Symbolic) and value.is_name:
        yield value
    elif isinstance(value, Symbolic):
        for monomial in value.terms:
            for factor in monomial:
                yield from names_in(_from_factor(factor) if _is_name(factor) else factor.operands)


def substitute(value: Any, sizes: Mapping[Any, Any]) -> Any:
    """A dimension, a shape or a parameter, with the entries of `sizes` in place of their names."""
    if type(value) is tuple:
        return tuple([substitute(item, sizes) for item in value])
    if not isinstance(value, Symbolic):
        return value
    if value in sizes or value.is_name:
        return sizes.get(value, value)
    total: Any = 0
    for monomial, coefficient in value.terms.items():
        total += coefficient * math.prod(_substitute_factor(factor, sizes) for factor in monomial)
    return total


def with_sizes(value: Any, sizes: Sizes) -> Any:
    """As `substitute`, but every name must get a size."""
    sized = substitute(value, sizes)
    for name in names_in(sized):
        raise ShapeError(f"no input of this call gives a size to the dimension {name!r}")
    return sized


def solve(dimension: Symbolic, size: int) -> tuple[Symbolic, int] | None:
    """The name in `a*name + b`, and the nearest size for it. None for any other expression."""
    constant = dimension.terms.get((), 0)
    variable = [(monomial, scale) for monomial, scale in dimension.terms.items() if monomial]
    (monomial, scale), *others = variable
    if others or len(monomial) > 1 or not _is_name(monomial[0]):
        return None
    return _from_factor(monomial[0]), max((size - constant) // scale, 0)


def text_of(dimension: Dimension) -> str:
    """The text that `parse_dimension` reads. A name that is no plain word is in quotes."""
    factor = _lone_factor(dimension)
    return factor.text if factor else str(dimension)


def parse_dimension(text: str) -> Dimension:
    """The integer, name or expression that a text such as `2*n + 1` stands for."""
    import ast  # slow to import, and only files and the command line need it

    operators: dict[type, Callable[..., Any]] = {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.FloorDiv: _floor_divide,
        ast.Mod: _remainder,
        ast.BitOr: broadcast,
    }

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return _name(name)
            case ast.Constant(value=int() | str() as value):
                return as_integer(value)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in operators:
                return operators[type(sign)](read(left), read(right))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, *_], keywords=[]):
                return _extreme(name, map(read, node.args))
        raise SyntaxError

    try:
        if len(text) > _LONGEST_TEXT and not text.startswith(("'", '"')):
            raise SyntaxError
        dimension: Dimension = read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise ShapeError(f"{text[:80]!r} is no dimension, such as n or 2*n + 1") from None
    return dimension


@lru_cache(maxsize=1024)
def _name(name: str) -> Symbolic:
    """The name, or for the text of a broadcast such as "m|n", that broadcast."""
    parts = name.split(NAME_JOINER)
    if len(parts) > 1 and all(map(_is_word, parts)) and parts == sorted(set(parts)):
        return Symbolic(name, {(_Factor(name, "|", tuple(map(_name, parts)), True),): 1})
    text = name if _is_word(name) else repr(name)
    return Symbolic(name, {(_Factor(text, "name", (name,), True),): 1})


def _is_word(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def _is_name(factor: _Factor) -> bool:
    return factor.function == "name"


def _terms(dimension: Dimension) -> _Terms:
    return dimension.terms if isinstance(dimension, Symbolic) else {(): dimension}


def _lone_factor(dimension: Dimension) -> _Factor | None:
    terms = _terms(dimension)
    monomial = next(iter(terms))
    return monomial[0] if len(terms) == len(monomial) == terms[monomial] == 1 else None


def _from_factor(factor: _Factor) -> Symbolic:
    return _name(factor.operands[0]) if _is_name(factor) else _named(factor.text, {(factor,): 1})


def _from_terms(summands: Iterable[tuple[_Monomial, int]]) -> Dimension:
    sums: _Terms = {}
    for monomial, coefficient in summands:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    terms = {m: sums[m] for m in sorted(sums, key=_graded) if sums[m]}
    if not any(terms):
        return terms.get((), 0)
    monomial = next(iter(terms))
    if len(terms) == len(monomial) == terms[monomial] == 1:
        return _from_factor(monomial[0])
    text = "".join(_term_text(monomial, coefficient) for monomial, coefficient in terms.items())
    return _named(text.removeprefix("+"), terms)


def _named(text: str, terms: _Terms) -> Symbolic:
    if len(text) <= _LONGEST_TEXT:
        return Symbolic(text, terms)
    from hashlib import sha256  # slow to import, and only very wide or deep graphs get here

    return _name(f"size_{sha256(text.encode(errors='surrogatepass')).hexdigest()[:32]}")


def _graded(monomial: _Monomial) -> tuple[int, list[str]]:
    """The order of terms: by falling degree, then by text."""
    return -len(monomial), [factor.text for factor in monomial]


def _term_text(monomial: _Monomial, coefficient: int) -> str:
    alone = len(monomial) == coefficient == 1
    texts = [
        f"({factor.text})"
        if factor.function == "|" or (factor.function == "//" and not alone)
        else factor.text
        for factor in monomial
    ]
    if abs(coefficient) != 1 or not monomial:
        texts.insert(0, str(abs(coefficient)))
    return "+-"[coefficient < 0] + "*".join(texts)


def _operand_text(dimension: Dimension) -> str:
    factor = _lone_factor(dimension)
    bare = isinstance(dimension, int) or (factor and factor.function not in ("|", "//"))
    return text_of(dimension) if bare else f"({dimension})"


def _never_negative(dimension: Dimension) -> bool:
    return all(
        coefficient >= 0 and all(factor.never_negative for factor in monomial)
        for monomial, coefficient in _terms(dimension).items()
    )


def _operate(function: Callable[[Dimension, Dimension], Dimension], *operands: Any) -> Any:
    try:
        left, right = (x if isinstance(x, Symbolic) else operator.index(x) for x in operands)
    except TypeError:
        return NotImplemented
    return function(left, right)


def _add(left: Dimension, right: Dimension) -> Dimension:
    return _from_terms([*_terms(left).items(), *_terms(right).items()])


def _subtract(left: Dimension, right: Dimension) -> Dimension:
    return _from_terms([*_terms(left).items(), *((m, -c) for m, c in _terms(right).items())])


def _multiply(left: Dimension, right: Dimension) -> Dimension:
    return _from_terms(
        (tuple(sorted(first + second, key=lambda factor: factor.text)), a * b)
        for first, a in _terms(left).items()
        for second, b in _terms(right).items()
    )


def _remainder(left: Dimension, right: Dimension) -> Dimension:
    return _subtract(left, _multiply(right, _floor_divide(left, right)))


def _floor_divide(left: Dimension, right: Dimension) -> Dimension:
    if isinstance(right, Symbolic):
        exact = _exact_quotient(left, right)
        return _quotient(left, right) if exact is None else exact
    if right == 0:
        raise ShapeError(f"the dimension {left} is divided by zero")
    if right < 0:
        return _floor_divide(-left, -right)
    whole = _from_terms((m, c // right) for m, c in _terms(left).items())
    rest = _from_terms((m, c % right) for m, c in _terms(left).items())
    if isinstance(rest, int):
        return whole
    common = math.gcd(right, *(c for monomial, c in rest.terms.items() if monomial))
    rest, right = _from_terms((m, c // common) for m, c in _terms(rest).items()), right // common
    for factor, coefficient, others in _summands(rest):
        if factor.function == "//" and coefficient == 1 and isinstance(factor.operands[1], int):
            inner, divisor = factor.operands  # (a//b + c)//d is (a + b*c)//(b*d)
            return _add(whole, _floor_divide(inner + divisor * others, divisor * right))
    return _add(whole, _quotient(rest, right))


def _quotient(left: Dimension, right: Dimension) -> Dimension:
    text = f"{_operand_text(left)}//{_operand_text(right)}"
    never_negative = _never_negative(left) and _never_negative(right)
    return _from_factor(_Factor(text, "//", (left, right), never_negative))


def _exact_quotient(left: Dimension, right: Symbolic) -> Dimension | None:
    """Long division of polynomials, or None if it leaves a remainder."""
    divisor, scale = next(iter(right.terms.items()))
    quotient: Dimension = 0
    while left != 0:
        leading, coefficient = next(iter(_terms(left).items()))
        factors = list(leading)
        for factor in divisor:
            if factor not in factors:
                return None
            factors.remove(factor)
        if coefficient % scale:
            return None
        term = _from_terms([(tuple(factors), coefficient // scale)])
        quotient, left = _add(quotient, term), _subtract(left, _multiply(term, right))
    return quotient


def _summands(dimension: Dimension) -> Iterator[tuple[_Factor, int, Dimension]]:
    """Each term that is one factor: the factor, its coefficient, and the sum of the other terms."""
    terms = _terms(dimension)
    for monomial, coefficient in terms.items():
        if len(monomial) == 1:
            others = _from_terms(term for term in terms.items() if term[0] != monomial)
            yield monomial[0], coefficient, others


def _extreme(function: str, dimensions: Iterable[Dimension]) -> Dimension:
    sign = 1 if function == "max" else -1
    candidates = {text_of(c): c for each in dimensions for c in _candidates(function, each)}
    kept = {
        text: candidate
        for text, candidate in sorted(candidates.items())
        if not any(
            other is not candidate and _never_negative(sign * _subtract(other, candidate))
            for other in candidates.values()
        )
    }
    operands = tuple(kept.values())
    if len(operands) == 1:
        return operands[0]
    never_negative = (any if function == "max" else all)(map(_never_negative, operands))
    text = f"{function}({','.join(kept)})"
    return _from_factor(_Factor(text, function, operands, never_negative))


def _candidates(function: str, dimension: Dimension) -> list[Dimension]:
    """The dimension, or the operands of which it is the same extreme: max(a,b)+c gives a+c, b+c."""
    for factor, coefficient, others in _summands(dimension):
        if factor.function in ("min", "max") and (factor.function == function) == (coefficient > 0):
            return [coefficient * operand + others for operand in factor.operands]
    return [dimension]


def _broadcast_known(*dimensions: Dimension) -> Dimension:
    stretched = [dimension for dimension in dimensions if dimension != 1] or [1]
    sizes = [dimension for dimension in stretched if isinstance(dimension, int)]
    return sizes[0] if sizes else broadcast(*stretched)


_FUNCTIONS: dict[str, Callable[..., Dimension]] = {
    "//": _floor_divide,
    "min": minimum,
    "max": maximum,
    "|": _broadcast_known,
}


def _substitute_factor(factor: _Factor, sizes: Mapping[Any, Any]) -> Any:
    alone = _from_factor(factor)
    if alone in sizes or _is_name(factor):
        return sizes.get(alone, alone)
    return _FUNCTIONS[factor.function](*substitute(factor.operands, sizes))
