"""The `cpu_ref` backend of a body: its nodes one by one, each on its own portable kernel."""

from functools import partial
from typing import Any

from ...registry.calls import Call
from ...runtime.cpu.copying import copy_into
from ...runtime.cpu.levels import CPU_REF
from ...runtime.dispatch import execute
from ...runtime.kernels import Kernel
from ...runtime.runners import PythonRunner, Runner
from ..nodes import ABSENT
from .bodies import trace_body


class UnfusedKernel(Kernel):
    """Traces the body at each call, and keeps no plan but the call's own."""

    weak_numbers = True

    def prepare(self, call: Call, reads: int) -> Runner:
        runner = PythonRunner(partial(_run, call, reads), len(call.inputs), len(call.outputs), {})
        runner.by_value = True
        return runner


def _run(call: Call, reads: int, inputs: Any, outputs: Any) -> None:
    body = trace_body(call, reads)
    held: dict[int, Any] = {ABSENT: None, **body.constants}
    for name, value in body.inputs.items():
        held[value] = call.numbers.get(int(name), inputs[int(name)])
    for node in body.nodes:
        backend = "cpu_ref" if "cpu_ref" in node.command.backends_by_name else None
        slots = [body.specs[value] if value else None for value in node.inputs]
        for slot in node.operation.read_slots:
            slots[slot] = held[node.inputs[slot]]
        mask = node.operation.output_mask
        made = execute(node.command, slots, mask, backend=backend, **node.params)
        held.update((value, x) for value, x in zip(node.outputs, made, strict=True) if value)
    # A result may be an input, which another output is about to overwrite.
    results = {name: held[value].copy() for name, value in body.outputs.items()}
    for name, result in results.items():
        copy_into(outputs[int(name)], result, CPU_REF)


kernel = UnfusedKernel()
