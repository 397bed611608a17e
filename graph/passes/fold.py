"""Makes a view of a constant a constant, so that a kernel can prepare for it once."""

import numpy as np

from ..nodes import Computation
from ..operations import View
from .rewriting import Rewrite


def fold_views(computation: Computation) -> Computation:
    """The new constants share the memory of the old ones."""
    if not any(type(node.operation) is View for node in computation.nodes):
        return computation
    rewrite = Rewrite(computation)
    for node in rewrite.walk():
        view = node.command.view if type(node.operation) is View else None
        source = rewrite.constants.get(node.inputs[0]) if view else None
        folded = view(source, **node.params) if view and isinstance(source, np.ndarray) else None
        if folded is None:
            rewrite.nodes.append(node)
        else:
            rewrite.constants[node.outputs[0]] = folded
    return rewrite.finish()
