"""Puts the nodes in an order in which they can run."""

import attrs

from ..nodes import Computation


def schedule(computation: Computation) -> Computation:
    """Move a node forward only if an earlier one needs it.

    The user's order tends to use a result soon after making it, which frees memory early.
    """
    nodes = computation.nodes
    maker = {value: i for i, node in enumerate(nodes) for value in node.outputs if value}
    order = []
    visited = [False] * len(nodes)
    # Each entry is a node, and whether the nodes that it needs have been put in order.
    stack = [(position, False) for position in reversed(range(len(nodes)))]
    while stack:
        position, is_ready = stack.pop()
        if is_ready:
            order.append(nodes[position])
        elif not visited[position]:
            visited[position] = True
            needs = {maker[value] for value in nodes[position].inputs if value in maker}
            stack.append((position, True))
            stack += [(need, False) for need in sorted(needs, reverse=True) if not visited[need]]
    return attrs.evolve(computation, nodes=tuple(order))
