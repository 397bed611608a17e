"""The built-in commands. Each folder is a family, which is imported when a name is first needed."""

from ..registry.catalog import BUILTIN

FAMILIES = (
    "ew",
    "arithmetic",
    "logic",
    "functions",
    "activations",
    "reduction",
    "movement",
    "scatter",
    "util",
    "linalg",
    "products",
    "rows",
    "optimisers",
)

BUILTIN.families = tuple(f"{__name__}.{family}" for family in FAMILIES)
