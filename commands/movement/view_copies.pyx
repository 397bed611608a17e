"""Runs a list of copies between views, with no Python frame."""

cimport numpy as cnp
from cpython.ref cimport PyObject

from ...runtime.cpu.dense cimport DenseRunner
from ...runtime.runners cimport Runner

cnp.import_array()


cdef class ViewCopies(DenseRunner):
    """Makes each `kernels.Copy` in turn. With `dense_type`, their output is in C order."""

    cdef tuple copies

    def __init__(self, copies, inputs, target, dense_type=None):
        super().__init__([None] * inputs, dense_type, target)
        self.copies = tuple(map(tuple, copies))

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1:
        cdef PyObject* arrays[2]
        for copier, slot, source_view, target_view in self.copies:
            source = output if slot is None else <object>inputs[<Py_ssize_t>slot]
            source = source if source_view is None else source_view(source)
            target = output if target_view is None else target_view(output)
            if source is not target:
                arrays[0], arrays[1] = <PyObject*>source, <PyObject*>target
                (<Runner>copier).run(&arrays[0], &arrays[1], True)
        return 0
