"""Hypothesis strategies for the masks, specs, layouts, operands and whole calls of any command."""

from .checking.calls import (
    Masks,
    cases,
    invalid_masks,
    invalid_specs,
    layouts,
    mask_list,
    operands,
    specs,
    valid_masks,
)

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
