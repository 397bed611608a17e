"""The correctly rounded operations."""

from libc.math cimport sqrt, sqrtf
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from .arithmetic cimport ADD, DIVIDE, MULTIPLY, SUBTRACT, Operation, combine
from .floats cimport magnitude
from ...runtime.cpu.halves cimport (
    BFloat16, Float16, bfloat_of_float, float_of_bfloat, floats_of_halves, halves_of_floats,
)
from ...runtime.cpu.loops cimport Block, name_of, number, publish, real

cdef enum:
    LEFT_UNIFORM = 1
    RIGHT_UNIFORM = 2
    GROUP = 16  # float16 values that are widened together, and stay in registers

ctypedef fused half_t:
    Float16
    BFloat16

LOOPS = {}


cdef inline void binary(Operation op, Block* block, number** inputs, number* y) noexcept nogil:
    cdef number* a = inputs[0]
    cdef number* b = inputs[1]
    cdef number left = a[0], right = b[0]
    cdef Py_ssize_t i, n = block.length
    if not block.uniform:
        for i in range(n):
            y[i] = combine(op, a[i], b[i])
    elif block.uniform == RIGHT_UNIFORM:
        for i in range(n):
            y[i] = combine(op, a[i], right)
    elif block.uniform == LEFT_UNIFORM:
        for i in range(n):
            y[i] = combine(op, left, b[i])
    else:
        for i in range(n):
            y[i] = combine(op, left, right)


cdef inline void fold(Operation op, Block* block, number** x, number* y) noexcept nogil:
    """From left to right, up to four inputs in each sweep over the block."""
    cdef Py_ssize_t i, n = block.length
    cdef int done = 4
    cdef number* a
    cdef number* b
    cdef number* c
    cdef number* d
    if block.inputs == 2:
        binary(op, block, x, y)
        return
    a, b, c = x[0], x[1], x[2]
    if block.inputs == 3:
        for i in range(n):
            y[i] = combine(op, combine(op, a[i], b[i]), c[i])
        return
    d = x[3]
    for i in range(n):
        y[i] = combine(op, combine(op, combine(op, a[i], b[i]), c[i]), d[i])
    while done + 4 <= block.inputs:
        a, b, c, d = x[done], x[done + 1], x[done + 2], x[done + 3]
        for i in range(n):
            y[i] = combine(op, combine(op, combine(op, combine(op, y[i], a[i]), b[i]), c[i]), d[i])
        done += 4
    while done < block.inputs:
        a = x[done]
        for i in range(n):
            y[i] = combine(op, y[i], a[i])
        done += 1


cdef void add(Block* block, number** inputs, number** outputs) noexcept nogil:
    fold(ADD, block, inputs, outputs[0])


cdef void multiply(Block* block, number** inputs, number** outputs) noexcept nogil:
    fold(MULTIPLY, block, inputs, outputs[0])


cdef void multiply_widening(Block* block, float** x, double** outputs) noexcept nogil:
    """The terms of a sum, without a sweep to widen each input."""
    cdef double* y = outputs[0]
    cdef float* a = x[0]
    cdef float* b = x[1]
    cdef Py_ssize_t i, n = block.length
    cdef int pair
    for i in range(n):
        y[i] = <double>a[i] * b[i]
    for pair in range(1, block.inputs // 2):
        a, b = x[2 * pair], x[2 * pair + 1]
        for i in range(n):
            y[i] = y[i] * a[i] * b[i]
    if block.inputs % 2:
        a = x[block.inputs - 1]
        for i in range(n):
            y[i] *= a[i]


cdef void subtract(Block* block, number** inputs, number** outputs) noexcept nogil:
    binary(SUBTRACT, block, inputs, outputs[0])


cdef void divide(Block* block, real** inputs, real** outputs) noexcept nogil:
    binary(DIVIDE, block, inputs, outputs[0])


cdef inline void combine_float16(
    Operation op, uint16_t* a, uint16_t* b, uint16_t* y, Py_ssize_t count
) noexcept nogil:
    cdef float left[GROUP]
    cdef float right[GROUP]
    cdef Py_ssize_t i
    floats_of_halves(left, a, count)
    floats_of_halves(right, b, count)
    for i in range(count):
        left[i] = combine(op, left[i], right[i])
    halves_of_floats(y, left, count)


cdef inline void binary_float16(
    Operation op, Block* block, uint16_t** inputs, uint16_t* y
) noexcept nogil:
    cdef uint16_t* a = inputs[0]
    cdef uint16_t* b = inputs[1]
    cdef Py_ssize_t group, i, n = block.length
    if n < GROUP:
        combine_float16(op, a, b, y, n)
        return
    for group in range((n + GROUP - 1) // GROUP):
        i = min(group * GROUP, n - GROUP)  # the last group overlaps the one before
        combine_float16(op, a + i, b + i, y + i, GROUP)


cdef inline void binary_bfloat16(
    Operation op, Block* block, uint16_t** inputs, uint16_t* y
) noexcept nogil:
    cdef uint16_t* a = inputs[0]
    cdef uint16_t* b = inputs[1]
    cdef Py_ssize_t i
    for i in range(block.length):
        y[i] = bfloat_of_float(combine(op, float_of_bfloat(a[i]), float_of_bfloat(b[i])))


cdef inline void binary_half(
    half_t* _, Operation op, Block* block, void* x, void* y
) noexcept nogil:
    """Widening, an operation and rounding, in one sweep where steps would take four."""
    if half_t is Float16:
        binary_float16(op, block, <uint16_t**>x, <uint16_t*>y)
    else:
        binary_bfloat16(op, block, <uint16_t**>x, <uint16_t*>y)


cdef void add_halves(Block* block, half_t** inputs, half_t** outputs) noexcept nogil:
    binary_half(outputs[0], ADD, block, inputs, outputs[0])


cdef void multiply_halves(Block* block, half_t** inputs, half_t** outputs) noexcept nogil:
    binary_half(outputs[0], MULTIPLY, block, inputs, outputs[0])


cdef void subtract_halves(Block* block, half_t** inputs, half_t** outputs) noexcept nogil:
    binary_half(outputs[0], SUBTRACT, block, inputs, outputs[0])


cdef void divide_halves(Block* block, half_t** inputs, half_t** outputs) noexcept nogil:
    binary_half(outputs[0], DIVIDE, block, inputs, outputs[0])


cdef void negate(Block* block, number** inputs, number** outputs) noexcept nogil:
    cdef number* x = inputs[0]
    cdef number* y = outputs[0]
    cdef Py_ssize_t i, n = block.length
    for i in range(n):
        y[i] = <number>-x[i]


cdef void square_root(Block* block, real** inputs, real** outputs) noexcept nogil:
    cdef real* x = inputs[0]
    cdef real* y = outputs[0]
    cdef Py_ssize_t i
    for i in range(block.length):
        if real is float:
            y[i] = sqrtf(x[i])
        else:
            y[i] = sqrt(x[i])


cdef void half_quotient(Block* block, real** inputs, real** outputs) noexcept nogil:
    """a / (2 b). Where 2 b could overflow, halving a loses nothing that the quotient keeps."""
    cdef real* a = inputs[0]
    cdef real* b = inputs[1]
    cdef real* y = outputs[0]
    cdef Py_ssize_t i
    cdef real factor
    for i in range(block.length):
        factor = <real>0.5 if magnitude(b[i]) > <real>1e30 else <real>1
        y[i] = a[i] * factor / (b[i] * (factor + factor))


cdef publish_all(number* kind):
    cdef void (*function)(Block*, number**, number**) noexcept nogil
    dtype = name_of(kind)
    function = add
    publish(LOOPS, "add", dtype, <void*>function, 1, True)
    function = multiply
    publish(LOOPS, "multiply", dtype, <void*>function, 1, True)
    function = subtract
    publish(LOOPS, "subtract", dtype, <void*>function, 1, True)
    function = negate
    publish(LOOPS, "negate", dtype, <void*>function, 1)
    if number is float or number is double:
        function = divide
        publish(LOOPS, "divide", dtype, <void*>function, 3, True)
        function = square_root
        publish(LOOPS, "square_root", dtype, <void*>function, 5)
        function = half_quotient
        publish(LOOPS, "half_quotient", dtype, <void*>function, 4)


cdef publish_halves(half_t* _, str dtype):
    cdef void (*function)(Block*, half_t**, half_t**) noexcept nogil
    function = add_halves
    publish(LOOPS, "add", dtype, <void*>function, 4)
    function = multiply_halves
    publish(LOOPS, "multiply", dtype, <void*>function, 4)
    function = subtract_halves
    publish(LOOPS, "subtract", dtype, <void*>function, 4)
    function = divide_halves
    publish(LOOPS, "divide", dtype, <void*>function, 6)
    for name in ("add", "multiply", "subtract", "divide"):
        LOOPS[name, "float32"].in_halves[dtype] = LOOPS[name, dtype]


publish_all[float](NULL)
publish_all[double](NULL)
publish_all[uint8_t](NULL)
publish_all[uint16_t](NULL)
publish_all[uint32_t](NULL)
publish_all[uint64_t](NULL)
publish(LOOPS, "multiply", "float32 to float64", <void*>multiply_widening, 1)
publish_halves[Float16](NULL, "float16")
publish_halves[BFloat16](NULL, "bfloat16")
