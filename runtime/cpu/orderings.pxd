"""The bits of any element type as signed integers that sort as the values do."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint64_t

from .reductions cimport Ordering

ctypedef fused bits_t:
    int8_t
    int16_t
    int32_t
    int64_t


cdef inline Ordering ordering_of(str dtype, int itemsize, bint descending):
    cdef uint64_t sign = <uint64_t>1 << (8 * itemsize - 1)
    cdef Ordering ordering = Ordering(0, 0, 0)
    fraction_bits = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}.get(dtype)
    if fraction_bits:
        ordering.magnitude, ordering.infinity = sign - 1, sign - (1 << fraction_bits)
    elif not dtype.startswith("int"):
        ordering.flip = sign
    if descending:
        ordering.flip = ~ordering.flip
    return ordering


cdef inline bits_t least_key(bits_t* _) noexcept nogil:
    return <bits_t>(<uint64_t>1 << (8 * sizeof(bits_t) - 1))


cdef inline bits_t sign_fill(bits_t bits) noexcept nogil:
    return bits >> (8 * sizeof(bits_t) - 1)


cdef inline bits_t mirrored(Ordering ordering, bits_t bits) noexcept nogil:
    """A negative float with its magnitude inverted, so that it sorts as an integer does."""
    return bits ^ (sign_fill(bits) & <bits_t>ordering.magnitude)


cdef inline bits_t key_of(Ordering ordering, bits_t bits) noexcept nogil:
    """Every NaN has a greater key than any number, and -0 and +0 have different keys."""
    # The NaNs lie at both ends. Subtracting their number at one end wraps those to the other.
    cdef bits_t nans = <bits_t>(ordering.magnitude - ordering.infinity)
    return <bits_t>(mirrored(ordering, bits) ^ <bits_t>ordering.flip) - nans


cdef inline bits_t value_of(Ordering ordering, bits_t key) noexcept nogil:
    cdef bits_t nans = <bits_t>(ordering.magnitude - ordering.infinity)
    cdef bits_t bits = <bits_t>(key + nans) ^ <bits_t>ordering.flip
    return mirrored(ordering, bits)


cdef inline bits_t search_key(Ordering ordering, bits_t bits) noexcept nogil:
    """A key under which the two zeros tie, and so do all NaNs, above every number."""
    cdef bits_t magnitude = bits & <bits_t>ordering.magnitude
    cdef bits_t negative = sign_fill(bits) & -<bits_t>(ordering.magnitude != 0)
    cdef bits_t key = <bits_t>(mirrored(ordering, bits) - negative) ^ <bits_t>ordering.flip
    return <bits_t>ordering.magnitude if magnitude > <bits_t>ordering.infinity else key
