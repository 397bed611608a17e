"""Tells the lower layers which functions of the higher ones do their jobs."""

from ..registry.hooks import HOOKS, OPERAND_HOOKS

HOOKS.update(
    {
        "execute": "nnc.runtime.dispatch:execute",
        "function": "nnc.runtime.dispatch:function",
        "specs of a body": "nnc.graph.definitions.bodies:specs_of_body",
        "trace a body": "nnc.graph.definitions.bodies:trace_body",
        "survey of a definition": "nnc.graph.definitions.survey:survey",
        "reads of traced gradients": "nnc.graph.definitions.survey:reads_of",
        "gradients of a definition": "nnc.graph.definitions.traced_gradients:traced_gradients",
        "save_program": "nnc.interop.files:save",
        "run_on_dask": "nnc.interop.dask:run_program",
        "trace on Dask": "nnc.interop.dask:run_traced",
        "reference of a body": "nnc.graph.definitions.references:reference_of_body",
        "pickle a definition": "nnc.graph.definitions.shipping:reduce_by_value",
        "run a broadcast kernel": "nnc.runtime.broadcasting:run_broadcast",
    }
)
OPERAND_HOOKS.update(
    {
        "__nnc_scalar__": "nnc.scalar.commands:apply",
        "__nnc_symbol__": "nnc.graph.symbols:apply",
        "__dask_graph__": "nnc.interop.dask:apply",
    }
)
