"""Kernels that are ready to run: every decision that needs no values is made."""

from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from ..registry.errors import BackendError


class OutdatedError(Exception):
    """A runner no longer holds, and has written nothing. The call must be prepared again."""


cdef class Runner:
    """Writes one call's outputs. It checks nothing: the arrays must be those it was made for.

    `shape_free` says that it also serves any other shape that all its arrays share, and
    `broadcasts` that it serves any inputs that broadcast to its outputs. `keeps_order` says that
    it is quickest when outputs are laid out as the inputs are. `by_value` says that it serves only
    the values that the call's Python numbers and float parameters had when it was made.
    """

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        """Each array has an entry for each slot. `aliased`: an output may be an input's tensor."""
        raise NotImplementedError

    def __call__(self, tuple inputs not None, tuple outputs not None):
        self.run(items_of(inputs), items_of(outputs), True)


cdef class PythonRunner(Runner):
    """Calls `kernel(inputs, outputs, **params)`."""

    cdef object kernel
    cdef dict params
    cdef Py_ssize_t input_count, output_count

    def __init__(self, kernel, input_count, output_count, params):
        self.kernel = kernel
        self.params = dict(params)
        self.input_count = input_count
        self.output_count = output_count

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        arguments = tuple_of(inputs, self.input_count), tuple_of(outputs, self.output_count)
        returned = self.kernel(*arguments, **self.params)
        if returned is not None:
            check_returned(returned, arguments[1])
        return 0


cpdef check_returned(returned, tuple outputs):
    """A kernel that returns a new array has left its outputs unwritten."""
    written = {id(output) for output in outputs}
    for value in returned if isinstance(returned, (list, tuple)) else (returned,):
        if value is not None and id(value) not in written:
            raise BackendError("the kernel returned a value, but must write into its outputs")


cdef class Chain(Runner):
    """Runs several runners in turn on the same arrays."""

    cdef tuple runners

    def __init__(self, runners):
        self.runners = tuple(runners)
        self.keeps_order = any([runner.keeps_order for runner in self.runners])

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        for runner in self.runners:
            (<Runner>runner).run(inputs, outputs, aliased)
        return 0


cdef tuple tuple_of(PyObject** items, Py_ssize_t count):
    cdef tuple packed = PyTuple_New(count)
    cdef Py_ssize_t index
    for index in range(count):
        Py_INCREF(<object>items[index])
        PyTuple_SET_ITEM(packed, index, <object>items[index])
    return packed
