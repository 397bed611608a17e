"""Turns a fused pass into primitives alone, for an emitter that compiles it as a whole."""

from functools import reduce
from operator import and_

from .expression import Builder, Expression
from .formula import Formula
from .primitives import Scalar


def inline_formulas(expression: Expression, fast: bool) -> Expression:
    """The same function in one of its two forms. Inputs keep their labels.

    The fast form has one more output, last: whether it suffices for this element.
    """
    builder, dtypes = Builder("fast" if fast else "full range"), expression.dtypes
    here = {
        value: builder.input(label, dtypes[value]) for value, label in expression.inputs.items()
    }
    here |= {value: builder.constant(x, dtypes[value]) for value, x in expression.constants.items()}
    for operation, operands, results in expression.instructions:
        taken = tuple(here[value] for value in operands)
        if isinstance(operation, Formula):
            scalars = [Scalar(builder, value) for value in taken]
            count = len(scalars) - len(operation.params)
            params = dict(zip(operation.params, scalars[count:], strict=True))
            made = operation(*scalars[:count], **params)
            values = tuple(each.value for each in ([made] if isinstance(made, Scalar) else made))
        else:
            values = builder.apply(operation, taken, tuple(dtypes[value] for value in results))
        here.update(zip(results, values, strict=True))
    outputs = [here[value] for value in expression.outputs]
    if fast:
        tests = builder.assumptions or [builder.constant(True, "bool")]
        outputs.append(reduce(and_, (Scalar(builder, value) for value in tests)).value)
    return builder.finish(outputs)
