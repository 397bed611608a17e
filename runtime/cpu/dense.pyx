"""A base for kernels with one output whose loops take arrays in C order, in a few types only."""

cimport numpy as cnp
from cpython.ref cimport PyObject

from .passes cimport ceil_divide, whole_lines
from .threads cimport WORK_PER_TASK, fewest_tasks, launch, workers_for
from ..runners cimport Runner, items_of

from ..tensors import NUMPY_DTYPES
from .buffers import empty
from .copying import as_dense, copy_into

cnp.import_array()

cdef enum:
    MOST_TASKS_PER_WORKER = 16

cdef struct Spans:
    span_t function
    void* job
    Py_ssize_t items
    Py_ssize_t length
    char* scratch
    Py_ssize_t scratch_size


cdef class DenseRunner(Runner):
    """Copies the arrays that its loops cannot take as they lie, then calls `run_dense`.

    There is a type for each input slot and for the output, or None for an array to leave as it is.
    """

    def __init__(self, input_types, output_type, target):
        self.input_types = tuple([name and NUMPY_DTYPES[name] for name in input_types])
        self.output_type = output_type and NUMPY_DTYPES[output_type]
        self.target, self.threaded = target, target.threaded

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef cnp.ndarray output = <cnp.ndarray>outputs[0]
        cdef list arrays = []
        for dtype in self.input_types:
            array = <object>inputs[len(arrays)]
            if dtype is not None and not is_dense(array, dtype):
                array = as_dense(array, dtype.name, self.target)
            arrays.append(array)
        if self.output_type is None or is_dense(output, self.output_type):
            return self.run_dense(items_of(arrays), output)
        result = empty((<object>output).shape, self.output_type)
        self.run_dense(items_of(arrays), result)
        copy_into(output, result, self.target)
        return 0

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1:
        raise NotImplementedError

    cdef int share(
        self, span_t function, void* job, Py_ssize_t items, double work, Py_ssize_t scratch_size=0
    ) except -1:
        """Do all of a job's independent items, on as many threads as `work` is worth."""
        cdef int workers = min(workers_for(work, self.threaded), items)
        cdef Py_ssize_t tasks = fewest_tasks(work)
        cdef Spans spans
        if not items:
            return 0
        if workers > 1:
            tasks += <Py_ssize_t>min(work / WORK_PER_TASK, workers * MOST_TASKS_PER_WORKER)
        spans = Spans(function, job, items, ceil_divide(items, tasks), NULL, scratch_size)
        if scratch_size:
            spans.scratch_size = whole_lines(scratch_size)
            scratch = empty((workers, spans.scratch_size), "uint8")
            spans.scratch = data_of(<PyObject*>scratch)
        return launch(run_span, &spans, ceil_divide(items, spans.length), workers, work)


cdef inline bint is_dense(cnp.ndarray array, cnp.dtype dtype) noexcept:
    return cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_TYPE(array) == dtype.type_num


cdef void run_span(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Spans* spans = <Spans*>argument
    cdef Py_ssize_t start = task * spans.length, end = min(start + spans.length, spans.items)
    spans.function(spans.job, start, end, spans.scratch + worker * spans.scratch_size)
