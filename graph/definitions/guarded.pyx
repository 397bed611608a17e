"""The runner of a traced body, which first checks that the trace still holds."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.string cimport memcmp

from ...runtime.runners cimport Runner, items_of, tuple_of

from ...runtime.runners import OutdatedError

cnp.import_array()


@cython.final
cdef class GuardedRunner(Runner):
    """Runs `inner` on a call's inputs, followed by the numbers that `compute` makes.

    Args:
        inner: The runner of the body's program.
        slot_count: How many of the inputs are slots. The rest are float parameters, or None.
        input_count: How many inputs there are.
        compute: `(parameters) -> numbers`, or None if the body computes none from them.
        unchanged: `() -> bool`: whether all that the body closes over is as it was. Or None.
    """

    cdef Runner inner
    cdef Py_ssize_t slot_count, input_count
    cdef object compute, unchanged
    cdef tuple latest  # the parameters of the last call, and their numbers
    cdef readonly object may_reuse

    def __init__(self, Runner inner not None, slot_count, input_count, compute, unchanged):
        self.inner, self.slot_count, self.input_count = inner, slot_count, input_count
        self.compute, self.unchanged, self.may_reuse = compute, unchanged, inner.may_reuse
        self.shape_free, self.broadcasts = inner.shape_free, inner.broadcasts
        self.keeps_order = inner.keeps_order

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef tuple latest = self.latest
        if self.unchanged is not None and not self.unchanged():
            raise OutdatedError
        if self.compute is None:
            return self.inner.run(inputs, outputs, aliased)
        if latest is None or not same_numbers(inputs + self.slot_count, latest[0]):
            parameters = tuple_of(inputs + self.slot_count, self.input_count - self.slot_count)
            latest = self.latest = parameters, self.compute(parameters)
        operands = tuple_of(inputs, self.input_count) + <tuple>latest[1]
        return self.inner.run(items_of(operands), outputs, aliased)


cdef bint same_numbers(PyObject** parameters, tuple earlier) noexcept:
    cdef Py_ssize_t index
    for index in range(len(earlier)):
        if earlier[index] is not None and memcmp(
            cnp.PyArray_DATA(<cnp.ndarray>parameters[index]),
            cnp.PyArray_DATA(<cnp.ndarray>earlier[index]),
            sizeof(double),
        ):
            return False
    return True
