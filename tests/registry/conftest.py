import pytest

import nnc


@pytest.fixture
def declare():
    """Declares a command in a registry of the test's own: `x -> y` unless told otherwise."""
    registry = nnc.Registry()

    def declare(rule=lambda: None, name="mine", inputs="x", outputs="y", **fields):
        return nnc.register_command(
            name=name, inputs=inputs, outputs=outputs, registry=registry, **fields
        )(rule)

    declare.registry = registry
    return declare
