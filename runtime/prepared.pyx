"""A checked call that is ready to run on any arrays of its kind."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdlib cimport labs

from .cpu.buffers cimport new_array
from .cpu.passes cimport MAX_RANK, element_count, sort_by_stride, zeros
from .runners cimport Runner, items_of, tuple_of
from .scalars cimport NumberConverter
from .signatures cimport MOST_AXES, stretch

cnp.import_array()

cdef enum:
    MOST_PAIRS_COMPARED = 1024
    UNSURE = -1

cdef struct Span:
    char* low
    char* high


@cython.final
cdef class Result:
    """The shape and type of an output to allocate."""

    def __cinit__(self, shape, cnp.dtype dtype not None):
        cdef int axis
        self.dtype, self.rank = dtype, len(shape)
        self.shape = <Py_ssize_t*>zeros(self.rank, sizeof(Py_ssize_t))
        for axis in range(self.rank):
            self.shape[axis] = shape[axis]

    def __dealloc__(self):
        PyMem_Free(self.shape)


@cython.final
cdef class Prepared:
    """Allocates or checks the outputs, then runs a runner.

    Args:
        runner: Writes the outputs.
        positions: For each input slot, its index among the caller's inputs, or -1.
        reads: The slots whose values are read.
        numbers: `(slot, NumberConverter)` for each Python number that is read.
        results: For each output slot, a `Result` to allocate, the index of the caller's array,
            or None.
        shape_free: Whether results take the shape of the first array, in place of their own.
        separate: `(inputs: list, outputs)`, which deals with any overlap of given outputs.
        may_reuse: `(output slot, input slot)`: whether the two may be one tensor.
        broadcasts: Whether results take the shape that the arrays broadcast to.
    """

    def __init__(
        self, Runner runner not None, positions, reads, numbers, results,
        shape_free=False, separate=None, may_reuse=None, broadcasts=False,
    ):
        cdef Py_ssize_t slot
        self.runner, self.shape_free, self.broadcasts = runner, shape_free, broadcasts
        self.input_count, self.output_count = len(positions), len(results)
        self.positions = <Py_ssize_t*>zeros(self.input_count, sizeof(Py_ssize_t))
        self.is_read = <char*>zeros(self.input_count, 1)
        converters = dict(numbers)
        self.numbers = tuple([converters.get(slot) for slot in range(self.input_count)])
        self.results = tuple(results)
        self.separate, self.may_reuse = separate, may_reuse
        self.plain = not converters
        for slot in range(self.input_count):
            self.positions[slot] = positions[slot]
            self.plain &= self.positions[slot] == slot
        for slot in reads:
            self.is_read[slot] = True

    def __dealloc__(self):
        PyMem_Free(self.positions)
        PyMem_Free(self.is_read)

    cdef tuple run(self, PyObject** inputs, PyObject** outputs):
        """An entry for each output slot. `outputs` is NULL unless the call has given outputs."""
        cdef tuple results = PyTuple_New(self.output_count)
        self.run_into(inputs, outputs, items_of(results))
        return results

    cdef object run_for_one(self, PyObject** inputs, PyObject** outputs):
        """As `run`, for a command with one output, which then needs no tuple."""
        cdef PyObject* result = NULL
        try:
            self.run_into(inputs, outputs, &result)
            return <object>result
        finally:
            Py_XDECREF(result)

    cdef int run_into(self, PyObject** inputs, PyObject** outputs, PyObject** results) except -1:
        """Fills `results` with new references, as far as it gets."""
        cdef PyObject* model
        cdef Py_ssize_t slot
        cdef Py_ssize_t full[MOST_AXES]
        cdef Py_ssize_t* shape = NULL
        cdef int aliasing = 0, rank = 0
        if not self.plain:
            by_slot = self.arrange(inputs)
            inputs = items_of(by_slot)
        model = NULL if outputs else self.layout_model(inputs)
        if self.shape_free and model:
            rank, shape = cnp.PyArray_NDIM(<cnp.ndarray>model), shape_of(model)
        elif (self.shape_free or self.broadcasts) and not outputs:
            for slot in range(self.input_count):
                if cnp.PyArray_Check(<object>inputs[slot]):
                    stretch(
                        full, &rank, cnp.PyArray_NDIM(<cnp.ndarray>inputs[slot]),
                        shape_of(inputs[slot]),
                    )
            shape = full + MOST_AXES - rank
        for slot in range(self.output_count):
            entry = self.results[slot]
            if type(entry) is Result:
                entry = allocate(<Result>entry, model, rank, shape)
            elif entry is not None:
                entry = <object>outputs[<Py_ssize_t>entry]
            Py_INCREF(entry)
            results[slot] = <PyObject*>entry
        if outputs:
            aliasing = self.find_aliasing(inputs, results)
        if aliasing == UNSURE:
            separated = list(tuple_of(inputs, self.input_count))
            self.separate(separated, tuple_of(results, self.output_count))
            inputs = items_of(separated)
        return self.runner.run(inputs, results, aliasing != 0)

    cdef bint numbers_fit(self, PyObject** inputs) except -1:
        """Whether no Python number among the caller's inputs would turn into inf or 0."""
        cdef Py_ssize_t slot
        for slot in range(self.input_count):
            if self.numbers[slot] is not None:
                number = <object>inputs[self.positions[slot]]
                if not (<NumberConverter>self.numbers[slot]).fits(number):
                    return False
        return True

    cdef tuple arrange(self, PyObject** inputs):
        """The caller's inputs by slot, with numbers as arrays."""
        cdef tuple by_slot = PyTuple_New(self.input_count)
        cdef Py_ssize_t slot
        for slot in range(self.input_count):
            value = <object>inputs[self.positions[slot]] if self.positions[slot] >= 0 else None
            if self.numbers[slot] is not None:
                value = (<NumberConverter>self.numbers[slot]).convert(value)
            Py_INCREF(value)
            PyTuple_SET_ITEM(by_slot, slot, value)
        return by_slot

    cdef PyObject* layout_model(self, PyObject** inputs) noexcept:
        """The input whose layout results follow: the first of the largest, C order preferred."""
        cdef PyObject* model = NULL
        cdef PyObject* array
        cdef Py_ssize_t slot, size, largest = -1
        cdef bint in_c_order
        if not self.runner.keeps_order:
            return NULL
        for slot in range(self.input_count):
            array = inputs[slot]
            if not cnp.PyArray_Check(<object>array) or not cnp.PyArray_NDIM(<cnp.ndarray>array):
                continue
            in_c_order = cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array) and self.is_read[slot]
            if self.shape_free and in_c_order:
                return array
            size = element_count(array)
            if size > largest or (size == largest and in_c_order):
                model, largest = array, size
        return model

    cdef int find_aliasing(self, PyObject** inputs, PyObject** outputs) except -2:
        """0 if the outputs plainly stand apart, 1 if some are inputs' tensors, else UNSURE."""
        cdef Py_ssize_t slot, other
        cdef Span span, other_span
        cdef int aliasing = 0
        if self.output_count * (self.input_count + self.output_count) > MOST_PAIRS_COMPARED:
            return UNSURE
        for slot in range(self.output_count):
            if <object>outputs[slot] is None:
                continue
            if not is_plain_output(<cnp.ndarray>outputs[slot]):
                return UNSURE
            span = span_of(<cnp.ndarray>outputs[slot])
            for other in range(slot):
                if <object>outputs[other] is not None:
                    if meet(span, span_of(<cnp.ndarray>outputs[other])):
                        return UNSURE
            for other in range(self.input_count):
                if not self.is_read[other]:
                    continue
                other_span = span_of(<cnp.ndarray>inputs[other])
                if meet(span, other_span):
                    if inputs[other] != outputs[slot]:
                        return UNSURE
                    if self.reusable_pair != slot * self.input_count + other + 1:
                        if not self.may_reuse(slot, other):
                            return UNSURE
                        self.reusable_pair = slot * self.input_count + other + 1
                    aliasing = 1
        return aliasing


cdef inline Py_ssize_t* shape_of(PyObject* array) noexcept:
    return <Py_ssize_t*>cnp.PyArray_DIMS(<cnp.ndarray>array)


cdef object allocate(Result result, PyObject* model, int rank, Py_ssize_t* shape):
    """A result in the memory order of `model`. A NULL `shape` means its own."""
    cdef int axis
    cdef Py_ssize_t* model_strides
    cdef Py_ssize_t strides[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef Py_ssize_t stride = result.dtype.itemsize
    if not shape:
        rank, shape = result.rank, result.shape
    if (
        rank < 2 or not model or cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>model)
        or cnp.PyArray_NDIM(<cnp.ndarray>model) != rank
    ):
        return new_array(result.dtype, rank, shape, NULL)
    model_strides = <Py_ssize_t*>cnp.PyArray_STRIDES(<cnp.ndarray>model)
    for axis in range(rank):
        order[axis] = axis
        if shape[axis] != cnp.PyArray_DIM(<cnp.ndarray>model, axis) or (
            shape[axis] > 1 and not model_strides[axis]
        ):
            return new_array(result.dtype, rank, shape, NULL)
    sort_by_stride(order, rank, model_strides)
    for axis in range(rank - 1, -1, -1):
        strides[order[axis]] = stride
        stride *= shape[order[axis]]
    return new_array(result.dtype, rank, shape, strides)


cdef bint is_plain_output(cnp.ndarray array) noexcept:
    """Whether it is writable, and each stride steps past all the shorter ones."""
    cdef int order[MAX_RANK]
    cdef int rank = cnp.PyArray_NDIM(array), axis
    cdef Py_ssize_t* strides = <Py_ssize_t*>cnp.PyArray_STRIDES(array)
    cdef Py_ssize_t reach, size
    if not cnp.PyArray_ISWRITEABLE(array):
        return False
    if cnp.PyArray_ISONESEGMENT(array):
        return True
    for axis in range(rank):
        order[axis] = axis
    sort_by_stride(order, rank, strides)
    reach = cnp.PyArray_ITEMSIZE(array)
    for axis in range(rank - 1, -1, -1):
        size = cnp.PyArray_DIM(array, order[axis])
        if size > 1 and labs(strides[order[axis]]) < reach:
            return False
        reach += labs(strides[order[axis]]) * (size - 1)
    return True


cdef inline Span span_of(cnp.ndarray array) noexcept:
    cdef Span span
    cdef Py_ssize_t reach
    cdef int axis
    span.low = <char*>cnp.PyArray_DATA(array)
    span.high = span.low + cnp.PyArray_ITEMSIZE(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        if not cnp.PyArray_DIM(array, axis):
            return Span(NULL, NULL)
        reach = cnp.PyArray_STRIDE(array, axis) * (cnp.PyArray_DIM(array, axis) - 1)
        if reach < 0:
            span.low += reach
        else:
            span.high += reach
    return span


cdef inline bint meet(Span first, Span second) noexcept:
    return first.low < second.high and second.low < first.high
