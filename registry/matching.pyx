"""The registry's two hot loops."""

cimport cython

from nnc.registry.specs import TensorSpec

cdef enum:
    MOST_KEPT = 64
    WIDEST_CALL_KEPT = 64

cdef object spec_type = TensorSpec


@cython.final
cdef class CaseMatcher:
    """Holds masks against a rule's `cases(arity)`. `arity_of` is None if no slot is repeated."""

    cdef object cases, arity_of
    cdef dict by_widths
    cdef tuple only_cases

    def __init__(self, cases, arity_of):
        self.cases, self.arity_of, self.by_widths = cases, arity_of, {}
        self.only_cases = cases(0) if arity_of is None else None

    cdef tuple cases_shown_by(self, inputs, outputs):
        widths = inputs.bit_length(), outputs.bit_length()
        found = self.by_widths.get(widths)
        if found is None:
            if len(self.by_widths) >= MOST_KEPT:
                self.by_widths.clear()
            found = self.by_widths[widths] = self.cases(self.arity_of(inputs, outputs))
        return found

    def accepts(self, inputs, outputs, arity=None):
        """Whether the masks meet any case."""
        cdef tuple cases = self.only_cases
        if cases is None:
            cases = self.cases_shown_by(inputs, outputs) if arity is None else self.cases(arity)
        for case in cases:
            needed, fixed_inputs, given, fixed_outputs, leading = <tuple>case
            if inputs & fixed_inputs == needed and outputs & fixed_outputs == given:
                # Adding its lowest bit to a run carries past all of it.
                chosen = outputs & leading
                if not chosen or not (chosen + (leading & -leading)) & chosen:
                    return True
        return False


def call_key(inputs, outputs, bint without_shape):
    """A key for what was decided about a call on specs, or None if there is no quick one.

    `without_shape` gives a key only where all specs have one shape, and leaves that shape out.
    """
    cdef list key = [outputs]
    if outputs is not None and type(outputs) is not int:
        return None
    if (type(inputs) is not list and type(inputs) is not tuple) or len(inputs) > WIDEST_CALL_KEPT:
        return None
    shape = None
    for spec in inputs:
        if spec is not None and type(spec) is not spec_type:
            return None
        if spec is None or not without_shape:
            key.append(spec)
            continue
        if spec.weak or (shape is not None and spec.shape != shape):
            return None
        shape = spec.shape
        key.append((spec.dtype, spec.format))
    return tuple(key)
