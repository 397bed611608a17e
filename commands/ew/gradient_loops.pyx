"""Gradients of several factors, which no overflow or underflow on the way may lose.

A lean loop multiplies plainly. If the processor's flags then show that a value left the range, a
careful loop redoes the elements that could have, on fractions near 1 with the exponents kept apart.
Scaling by a power of two is exact, so an element that stayed in range gets the same bits from both.
"""

from libc.math cimport copysign, copysignf

from .floats cimport (
    by_type, clamp, is_finite, magnitude, multiply_add, scale, split_positive,
)
from .redoing cimport CHUNK, redo_if_out_of_range, watch_range
from ...runtime.cpu.loops cimport Block, publish, real

cdef enum:
    ROW = 3 * CHUNK  # the parts of a chunk of split values

# The value (fraction + error) * 2**exponent. `error` is what rounding took from `fraction`.
cdef struct SplitFloat:
    float fraction
    float error
    float exponent

cdef struct SplitDouble:
    double fraction
    double error
    double exponent

ctypedef fused split_t:
    SplitFloat
    SplitDouble

LOOPS = {}


cdef inline void split(split_t* result, real x) noexcept nogil:
    """Zeros, infinities and NaN are their own fractions."""
    cdef real exponent = 0
    cdef real fraction = split_positive(magnitude(x), <real>1, &exponent)
    cdef bint ordinary = (x != 0) & is_finite(x)
    if real is float:
        fraction = copysignf(fraction, x)
    else:
        fraction = copysign(fraction, x)
    result.fraction = fraction if ordinary else x
    result.error = 0
    result.exponent = exponent if ordinary else <real>0


cdef inline split_t times(split_t a, split_t b) noexcept nogil:
    cdef split_t product
    product.fraction = a.fraction * b.fraction
    product.error = multiply_add(a.fraction, b.fraction, -product.fraction) + multiply_add(
        a.fraction, b.error, a.error * b.fraction
    )
    product.exponent = a.exponent + b.exponent
    if magnitude(product.fraction) >= 2:
        product.fraction *= 0.5
        product.error *= 0.5
        product.exponent += 1
    return product


cdef inline void join(real* result, split_t value) noexcept nogil:
    cdef real limit = by_type(<real>0, 200, 1200)
    cdef real exponent = clamp(<real>value.exponent, -limit, limit)
    cdef real joined = scale(<real>value.fraction, exponent)
    # Rounding errors alone must not push a value that fits over the edge.
    cdef bint overflowed = is_finite(value.error) & (not is_finite(joined))
    result[0] = scale(<real>(value.fraction + value.error), exponent) if overflowed else joined


cdef inline real residue(
    real estimate, real top, real top_error, real bottom, real bottom_error
) noexcept nogil:
    return multiply_add(-estimate, bottom, top) + multiply_add(-estimate, bottom_error, top_error)


cdef inline real quotient(real top, real top_error, real bottom, real bottom_error) noexcept nogil:
    """Of two rounded products. float32 takes their errors in, to stay within 1 ULP."""
    cdef real inverse, estimate, missed
    if real is double:
        return top / bottom
    else:
        inverse = <real>1 / bottom
        estimate = top * inverse
        missed = residue(estimate, top, top_error, bottom, bottom_error)
        # It is NaN beside an infinity, and adding a zero would lose the sign of a zero.
        return multiply_add(missed, inverse, estimate) if magnitude(missed) > 0 else estimate


cdef inline void split_divisor_gradient(
    split_t* _, real* db, real g, real a, real b, real c
) noexcept nogil:
    cdef split_t left, right, top, bottom, ratio
    split(&left, -g)
    split(&right, a)
    top = times(left, right)
    split(&left, b)
    split(&right, c)
    bottom = times(left, right)
    ratio.fraction = quotient(top.fraction, top.error, bottom.fraction, bottom.error)
    ratio.error = residue(
        ratio.fraction, top.fraction, top.error, bottom.fraction, bottom.error
    ) / bottom.fraction
    ratio.exponent = top.exponent - bottom.exponent
    join(db, ratio)


cdef void divisor_gradient_carefully(real* rows, int inputs, Py_ssize_t length) noexcept nogil:
    cdef real g, a, b, c
    cdef Py_ssize_t i
    for i in range(length):
        g, a, b, c = rows[i], rows[CHUNK + i], rows[2 * CHUNK + i], rows[3 * CHUNK + i]
        if real is float:
            split_divisor_gradient(<SplitFloat*>NULL, rows + 4 * CHUNK + i, g, a, b, c)
        else:
            split_divisor_gradient(<SplitDouble*>NULL, rows + 4 * CHUNK + i, g, a, b, c)


cdef void divisor_gradient(Block* block, real** inputs, real** outputs) noexcept nogil:
    """-(g a) / (b c)"""
    cdef real* g = inputs[0]
    cdef real* a = inputs[1]
    cdef real* b = inputs[2]
    cdef real* c = inputs[3]
    cdef real* db = outputs[0]
    cdef real top, bottom
    cdef Py_ssize_t i
    watch_range()
    for i in range(block.length):
        top, bottom = -g[i] * a[i], b[i] * c[i]
        db[i] = quotient(
            top, multiply_add(-g[i], a[i], -top), bottom, multiply_add(b[i], c[i], -bottom)
        )
    # The errors that float32 takes in have bits down to 2**-72 of the product.
    redo_if_out_of_range(
        <void*>divisor_gradient_carefully[real], block, inputs, outputs, 1, 0,
        by_type(<real>0, 149 - 72, 1020),
    )


cdef void divisor_gradient_widening(Block* block, float** inputs, double** outputs) noexcept nogil:
    """From float32 operands, no product can leave the range of float64."""
    cdef float* g = inputs[0]
    cdef float* a = inputs[1]
    cdef float* b = inputs[2]
    cdef float* c = inputs[3]
    cdef double* db = outputs[0]
    cdef Py_ssize_t i
    for i in range(block.length):
        db[i] = quotient(<double>-g[i] * a[i], <double>0, <double>b[i] * c[i], <double>0)


cdef inline void multiply_into(real* y, real* a, real* b, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        y[i] = a[i] * b[i]


cdef void other_factors(Block* block, real** inputs, real** dx) noexcept nogil:
    """From g and three or more factors: dx[k] = (g x[0] ... x[k-1]) (x[k+1] ... x[last])."""
    cdef Py_ssize_t i, n = block.length
    cdef int k, last = block.inputs - 2
    cdef real* g = inputs[0]
    cdef real** x = inputs + 1
    cdef real* before
    cdef real* factor
    cdef real* after = dx[0]  # free until the end
    cdef real* so_far = x[last]
    watch_range()
    for k in range(1, last + 1):
        multiply_into(dx[k], dx[k - 1] if k > 1 else g, x[k - 1], n)
    before, factor = dx[last - 1], x[last - 1]
    for i in range(n):
        before[i] *= so_far[i]
        after[i] = so_far[i] * factor[i]
    for k in range(last - 2, 0, -1):
        before, factor = dx[k], x[k]
        for i in range(n):
            before[i] *= after[i]
            after[i] *= factor[i]
    for i in range(n):
        after[i] *= g[i]
    redo_if_out_of_range(
        <void*>other_factors_carefully[real], block, inputs, dx, last + 1, 3 * (last + 3),
        by_type(<real>0, 124, 1020),
    )


cdef inline void load(split_t* value, real* row, Py_ssize_t i) noexcept nogil:
    value.fraction, value.error, value.exponent = row[i], row[CHUNK + i], row[2 * CHUNK + i]


cdef inline void store(real* row, Py_ssize_t i, split_t value) noexcept nogil:
    row[i], row[CHUNK + i], row[2 * CHUNK + i] = value.fraction, value.error, value.exponent


cdef inline void extend(
    split_t* _, real* row, real* previous, real* factors, Py_ssize_t length
) noexcept nogil:
    """row = previous * factors, or the factors alone if `previous` is NULL."""
    cdef split_t product, factor
    cdef Py_ssize_t i
    if not previous:
        for i in range(length):
            split(&factor, factors[i])
            store(row, i, factor)
        return
    for i in range(length):
        load(&product, previous, i)
        split(&factor, factors[i])
        store(row, i, times(product, factor))


cdef inline void split_other_factors(
    split_t* kind, real* inputs, int count, Py_ssize_t length
) noexcept nogil:
    cdef real* dx = inputs + (count + 1) * CHUNK
    # A row for each product of the factors before, and two in turn for those after.
    cdef real* rows = dx + count * CHUNK
    cdef real* after = NULL
    cdef real* before = NULL
    cdef split_t left, right
    cdef Py_ssize_t i, k
    for k in range(count):
        extend(kind, rows + k * ROW, before, inputs + k * CHUNK, length)
        before = rows + k * ROW
    for i in range(length):
        load(&left, before, i)
        join(dx + (count - 1) * CHUNK + i, left)
    for k in range(count - 2, -1, -1):
        extend(kind, rows + (count + k % 2) * ROW, after, inputs + (k + 2) * CHUNK, length)
        before, after = rows + k * ROW, rows + (count + k % 2) * ROW
        for i in range(length):
            load(&left, before, i)
            load(&right, after, i)
            join(dx + k * CHUNK + i, times(left, right))


cdef void other_factors_carefully(real* rows, int inputs, Py_ssize_t length) noexcept nogil:
    if real is float:
        split_other_factors(<SplitFloat*>NULL, rows, inputs - 1, length)
    else:
        split_other_factors(<SplitDouble*>NULL, rows, inputs - 1, length)


publish(LOOPS, "divisor_gradient", "float32", <void*>divisor_gradient[float], 6)
publish(LOOPS, "divisor_gradient", "float64", <void*>divisor_gradient[double], 5)
publish(LOOPS, "divisor_gradient", "float32 to float64", <void*>divisor_gradient_widening, 4)
publish(LOOPS, "other_factors", "float32", <void*>other_factors[float], 4)
publish(LOOPS, "other_factors", "float64", <void*>other_factors[double], 4)
