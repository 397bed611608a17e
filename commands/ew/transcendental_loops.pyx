"""exp and log, to under 1 ULP.

A lean loop assumes ordinary values and notes whether it met any other. Only then does a careful
one redo the stretches that hold them. For ordinary values the two give the same bits.
"""

from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_SQRT1_2, NAN
from libc.stdint cimport uint32_t, uint64_t

from .floats cimport (
    by_type, clamp, magnitude, multiply_add, rounder, scale, scale_normal, split_normal,
    split_positive,
)
from .polynomials cimport (
    atanh_tail_double, exp_tail_double, exp_tail_float, log_tail_float,
)
from ...runtime.cpu.loops cimport Block, publish, real
from ...runtime.cpu.primitives cimport bits_of_double, bits_of_float

cdef enum:
    STRETCH = 64

cdef enum Function:
    EXP
    LOG

LOOPS = {}


cdef inline real ln2_high(real x) noexcept nogil:
    """log(2), cut short so that its product with any exponent is exact."""
    return by_type(x, 45426 / 2.0 ** 16, 2977044472.0 / 2.0 ** 32)


cdef inline real ln2_low(real x) noexcept nogil:
    return by_type(x, M_LN2 - 45426 / 2.0 ** 16, -4.2009150726810846e-11)


cdef inline real exp_of(real x, bint careful) noexcept nogil:
    """exp(x) = 2**k * exp(r), where r = x - k log(2) is small."""
    cdef real rounded, k, r, tail, near_one
    if careful:
        x = clamp(x, by_type(x, -110, -760), by_type(x, 90, 720))
    rounded = multiply_add(x, <real>M_LOG2E, rounder(x))
    k = rounded - rounder(x)
    r = multiply_add(k, -ln2_low(x), multiply_add(k, -ln2_high(x), x))
    if real is float:
        tail = exp_tail_float(r)
    else:
        tail = exp_tail_double(r)
    near_one = multiply_add(multiply_add(tail, r, <real>1), r, <real>1)
    return scale(near_one, k) if careful else scale_normal(near_one, rounded)


cdef inline real log_of(real x, bint careful) noexcept nogil:
    """log(x) = k log(2) + log(1 + f), where 1 + f = x / 2**k is near 1."""
    cdef real k = 0, f, s, half_square, correction, result
    if careful:
        f = split_positive(x, <real>M_SQRT1_2, &k) - <real>1
    else:
        f = split_normal(x, <real>M_SQRT1_2, &k) - <real>1
    # log(1 + f) = f + correction, so that rounding errors fall on the smaller part.
    if real is float:
        correction = multiply_add(f * f, log_tail_float(f), k * ln2_low(x))
    else:
        # With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2 s = f - (1 - s) f**2 / 2.
        s = f / (2 + f)
        half_square = 0.5 * f * f
        correction = multiply_add(s * s, atanh_tail_double(s * s), half_square)
        correction = multiply_add(-0.5 * f, f, multiply_add(s, correction, k * ln2_low(x)))
    result = multiply_add(k, ln2_high(x), f + correction)
    if careful:
        result = result if x < <real>INFINITY else x
        result = <real>-INFINITY if x == 0 else result
        result = <real>NAN if x < 0 else result
    return result


cdef inline real value_of(Function function, real x, bint careful) noexcept nogil:
    return exp_of(x, careful) if function == EXP else log_of(x, careful)


cdef inline bint is_ordinary(
    Function function, real* x, real* y, Py_ssize_t length, bint computes
) noexcept nogil:
    """Whether the lean formula serves for all of x. It `computes` y in the same sweep."""
    cdef Py_ssize_t i
    cdef uint32_t largest = 0
    cdef uint64_t beyond = 0
    for i in range(length):
        if computes:
            y[i] = value_of(function, x[i], False)
        if real is float:
            if function == EXP:
                largest = max(largest, bits_of_float(magnitude(x[i])))
            else:
                largest = max(largest, bits_of_float(x[i]) - bits_of_float(FLT_MIN))
        elif function == EXP:
            beyond |= bits_of_double(707) - bits_of_double(magnitude(x[i]))
        else:
            beyond |= (
                (bits_of_double(x[i]) - bits_of_double(DBL_MIN))
                | (bits_of_double(DBL_MAX) - bits_of_double(x[i]))
            )
    if real is double:
        return not beyond >> 63
    elif function == EXP:
        return largest <= bits_of_float(86)
    else:
        return largest <= bits_of_float(FLT_MAX) - bits_of_float(FLT_MIN)


cdef inline void apply(Function function, real* x, real* y, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i, stretch, start
    if is_ordinary(function, x, y, length, True):
        return
    if length < STRETCH:
        for i in range(length):
            y[i] = value_of(function, x[i], True)
        return
    for stretch in range((length + STRETCH - 1) // STRETCH):
        start = min(stretch * STRETCH, length - STRETCH)  # the last overlaps the one before
        if not is_ordinary(function, x + start, y, STRETCH, False):
            for i in range(STRETCH):
                y[start + i] = value_of(function, x[start + i], True)


cdef void exp(Block* block, real** inputs, real** outputs) noexcept nogil:
    apply(EXP, inputs[0], outputs[0], block.length)


cdef void log(Block* block, real** inputs, real** outputs) noexcept nogil:
    apply(LOG, inputs[0], outputs[0], block.length)


publish(LOOPS, "exp", "float32", <void*>exp[float], 6)
publish(LOOPS, "exp", "float64", <void*>exp[double], 8)
publish(LOOPS, "log", "float32", <void*>log[float], 8)
publish(LOOPS, "log", "float64", <void*>log[double], 10)
