"""What each standard operator means, in built-in commands. Each file has a family of them."""

from . import elementwise, indexing, movement, networks, reductions
from .table import Operator

OPERATORS: dict[str, Operator] = {
    **elementwise.TABLE,
    **indexing.TABLE,
    **movement.TABLE,
    **networks.TABLE,
    **reductions.TABLE,
}
