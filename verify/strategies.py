"""Hypothesis strategies for the masks, specs, layouts, operands and whole calls of any command."""

from .checking.drawing import (
    cases,
    invalid_masks,
    invalid_specs,
    layouts,
    operands,
    specs,
    valid_masks,
)
from .checking.masks import Masks, mask_list

__all__ = [
    "Masks",
    "cases",
    "invalid_masks",
    "invalid_specs",
    "layouts",
    "mask_list",
    "operands",
    "specs",
    "valid_masks",
]
