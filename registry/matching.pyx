"""The registry's hot loops."""

cimport cython
from libc.stdint cimport uint64_t

from .specs import TensorSpec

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

    `without_shape` gives a key only where each axis has one size besides 1, and leaves those out.
    """
    cdef list key = [outputs]
    if outputs is not None and type(outputs) is not int:
        return None
    if (type(inputs) is not list and type(inputs) is not tuple) or len(inputs) > WIDEST_CALL_KEPT:
        return None
    sizes = []
    for spec in inputs:
        if spec is not None and type(spec) is not spec_type:
            return None
        if spec is None or not without_shape:
            key.append(spec)
            continue
        ones = ones_of(spec.shape, sizes)
        if spec.weak or ones is None:
            return None
        key.append((spec.dtype, spec.format, len(spec.shape), ones))
    return tuple(key)


def specs_by_models(list models, inputs):
    """The outputs of a call with the key of an earlier one, but for its sizes.

    A model is None, the slot of an input to repeat, or the earlier output, to get the new sizes.
    """
    cdef list specs = [], sizes = []
    for model in models:
        if type(model) is not spec_type:
            specs.append(None if model is None else inputs[model])
            continue
        for spec in () if sizes else inputs:
            if spec is not None:
                ones_of(spec.shape, sizes)
        shape = list(model.shape)
        for axis in range(len(shape)):
            if shape[axis] != 1:
                shape[axis] = sizes[len(shape) - 1 - axis]
        specs.append(spec_type(shape, model.dtype, model.format))
    return tuple(specs)


cdef object ones_of(tuple shape, list sizes):
    """The mask of a shape's ones, or None if it clashes with `sizes`, which it fills in.

    Both count axes from the last.
    """
    cdef uint64_t ones = 0
    cdef Py_ssize_t axis
    for axis in range(len(shape)):
        size = shape[len(shape) - 1 - axis]
        if axis == len(sizes):
            sizes.append(size)
        if size == 1:
            ones |= <uint64_t>1 << axis
        elif sizes[axis] == 1:
            sizes[axis] = size
        elif sizes[axis] != size:
            return None
    return ones
