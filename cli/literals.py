"""Numbers, lists, parameter values and tensor specs as users type them."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import api
from ..registry.dimensions import Dimension, parse_dimension
from ..registry.parameters import as_tuples
from ..registry.specs import MAX_RANK

_WORDS = {"none": None, "true": True, "false": False}
_ATOM = re.compile(r"[^\[\](),\s]+")
_TRAILING_COMMA = re.compile(r"(?<=[^\s\[])\s*,\s*\]")
_SPEC = re.compile(r"(\w+)\s*(?:\[([^\[\]]*)\]\s*)?(?:@\s*(\w+))?")
_OUTER_COMMA = re.compile(r",(?![^()]*\))")
_DIMENSION_NAME = re.compile(r"[^\W\d][\w|]*")


def excerpt(text: str) -> str:
    """The start of `text`, quoted, for a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def is_none(text: str) -> bool:
    """Whether `text` stands for an absent slot."""
    return text.strip().lower() == "none"


def read_number(text: str) -> int | float | None:
    """An integer, a float (`inf` and `nan` too), `true` or `false`. None for any other text."""
    if (word := text.strip().lower()) in _WORDS:
        return _WORDS[word]
    readers: tuple[Callable[[str], int | float], ...] = (int, lambda word: int(word, 0), float)
    for read in readers:
        with suppress(ValueError):
            return read(text)
    return None


def read_numbers(text: str) -> Any:
    """A number, or nested lists of numbers."""

    def number(word: str) -> int | float:
        value = read_number(word)
        if value is None:
            raise api.ArgumentError(f"{excerpt(word)} in {excerpt(text)} is no number")
        return value

    return _nested(text, number)


def read_value(text: str) -> Any:
    """A parameter's value: a number, `true`, `false`, `none`, a word, or a tuple of these."""
    bare_list = "," in text and not text.lstrip().startswith(("[", "("))
    return as_tuples(_nested(f"[{text}]" if bare_list else text, _scalar))


def _scalar(word: str) -> Any:
    number = read_number(word)
    return word if number is None and not is_none(word) else number


def _nested(text: str, read_atom: Callable[[str], Any]) -> Any:
    brackets = text.replace("(", "[").replace(")", "]")
    depth = 0
    for bracket in re.findall(r"[\[\]]", brackets):
        depth += 1 if bracket == "[" else -1
        if depth > MAX_RANK:
            raise api.LimitError(f"the list is nested past the limit of rank {MAX_RANK}")
    as_json = _ATOM.sub(lambda atom: json.dumps(read_atom(atom[0])), " ".join(brackets.split()))
    try:
        return json.loads(_TRAILING_COMMA.sub("]", as_json))
    except ValueError:
        raise api.ArgumentError(
            f"{excerpt(text)} is malformed; write a number, or a list such as [[1,2],[3,4]]"
        ) from None


def read_dtype(text: str) -> str:
    """The name of an element type, typed in any case."""
    name = text.strip().lower()
    if name not in api.DTYPES:
        raise api.ArgumentError(
            f"{excerpt(text)} is no dtype; the dtypes are {', '.join(api.DTYPES)}"
        )
    return name


def read_spec(text: str) -> api.TensorSpec:
    """A spec as `str` prints one: `float32[2,n]`, `int8[]`, `float16[1,3,8,8]@NCHW`."""
    match = _SPEC.fullmatch(text.strip())
    if not match:
        raise api.ArgumentError(f"{excerpt(text)} is no tensor spec, such as float32[2,n]")
    dtype, shape, tag = match.groups()
    sizes = _OUTER_COMMA.split(shape.strip().removesuffix(",")) if (shape or "").strip() else []
    try:
        dimensions = [_dimension(size.strip()) for size in sizes]
        return api.TensorSpec(dimensions, read_dtype(dtype), tag and tag.upper())
    except api.ShapeError as error:
        raise api.ArgumentError(f"{excerpt(text)}: {error}") from None


def _dimension(word: str) -> Dimension | str:
    if word.isdecimal():
        return int(word)
    if _DIMENSION_NAME.fullmatch(word):
        return word
    return parse_dimension(word)
