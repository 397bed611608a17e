"""For each element of a row, the product of those before it times the product of those after it.

With k directions, each factor is x + v0*e0 + v1*e1..., where each e squares to zero. A product
then has a coefficient for each subset of the e's, and that of all of them is the derivative.
"""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.math cimport fabs

from ...runtime.cpu.dense cimport DenseRunner, data_of
from ...runtime.cpu.scaled cimport (
    Scaled, as_scaled, normalised, power_of_two, scaled_product, unscaled,
)

cnp.import_array()

cdef enum:
    MOST_DIRECTIONS = 8
    SAFE_EXPONENT = 400     # two numbers within so many powers of two of 1 have a normal product
    NEGLIGIBLE = -200       # a term so many powers of two below the other changes no sum

cdef struct Job:
    double* scales
    double* x
    double* directions[MOST_DIRECTIONS]
    double* y
    Py_ssize_t length
    int order               # the number of directions


cdef class Cofactors(DenseRunner):
    """Its inputs are a scale for each row, the rows of x, and those of each direction."""

    cdef Py_ssize_t length
    cdef int order

    def __init__(self, length, directions, target):
        super().__init__(["float64"] * (2 + directions), "float64", target)
        self.length, self.order = length, directions

    cdef int run_dense(self, PyObject** inputs, cnp.ndarray output) except -1:
        cdef Py_ssize_t size = cnp.PyArray_SIZE(output), prefixes
        cdef double work = 200.0 * size * ((1 + self.order) << self.order)
        cdef int direction
        cdef Job job
        if not size:
            return 0
        job.scales, job.x = <double*>data_of(inputs[0]), <double*>data_of(inputs[1])
        for direction in range(self.order):
            job.directions[direction] = <double*>data_of(inputs[2 + direction])
        job.y = <double*>data_of(<PyObject*>output)
        job.length, job.order = self.length, self.order
        prefixes = sizeof(Scaled) * self.length << self.order
        return self.share(do_rows, &job, size // self.length, work, prefixes)


cdef inline Scaled times(Scaled first, Scaled second) noexcept nogil:
    cdef Scaled product = scaled_product(first, second)
    if fabs(product.mantissa) > power_of_two(SAFE_EXPONENT):
        return normalised(product)
    return product


cdef inline Scaled plus_product(Scaled total, Scaled first, Scaled second) noexcept nogil:
    """A zero coefficient is a term that is not there, so it makes no NaN with an infinity."""
    cdef Scaled term = normalised(scaled_product(first, second))
    if not first.mantissa or not second.mantissa:
        return total
    if not total.mantissa:
        return term
    if term.exponent > total.exponent:
        total, term = term, total
    total.mantissa += term.mantissa * power_of_two(max(term.exponent - total.exponent, NEGLIGIBLE))
    return normalised(total)


cdef inline void multiply(Job* job, Scaled* product, Py_ssize_t index) noexcept nogil:
    """Multiply the coefficients by the factor at `index`, in place."""
    cdef Scaled x = as_scaled(job.x[index]), total
    cdef int order = job.order, subset, direction
    for subset in range((1 << order) - 1, 0, -1):
        total = plus_product(Scaled(0, 0), product[subset], x)
        for direction in range(order):
            if subset >> direction & 1:
                total = plus_product(
                    total, product[subset ^ 1 << direction],
                    as_scaled(job.directions[direction][index]),
                )
        product[subset] = total
    product[0] = times(product[0], x)


cdef inline bint do_plain_row(Job* job, Py_ssize_t row) noexcept nogil:
    """The same arithmetic without scaling or directions. False if a product left the safe range."""
    cdef double* x = job.x + row * job.length
    cdef double* y = job.y + row * job.length
    cdef double before = job.scales[row], after = 1, least = 1, most = 1
    cdef Py_ssize_t i
    for i in range(job.length):
        y[i], least, most = before, min(least, fabs(before)), max(most, fabs(before))
        before *= x[i]
    for i in range(job.length - 1, -1, -1):
        y[i], least, most = y[i] * after, min(least, fabs(after)), max(most, fabs(after))
        after *= x[i]
    return power_of_two(-SAFE_EXPONENT) < least and most < power_of_two(SAFE_EXPONENT)


cdef void do_row(Job* job, Py_ssize_t row, Scaled* before) noexcept nogil:
    cdef Scaled running[1 << MOST_DIRECTIONS]
    cdef Scaled total
    cdef Py_ssize_t i, start = row * job.length
    cdef int order = job.order, subsets = 1 << order, subset
    for subset in range(subsets):
        running[subset] = Scaled(0, 0)
    running[0] = as_scaled(job.scales[row])
    for i in range(job.length):
        for subset in range(subsets):
            before[i * subsets + subset] = running[subset]
        multiply(job, running, start + i)
    for subset in range(subsets):
        running[subset] = Scaled(subset == 0, 0)
    for i in range(job.length - 1, -1, -1):
        total = Scaled(0, 0) if order else normalised(scaled_product(before[i], running[0]))
        for subset in range(subsets if order else 0):
            total = plus_product(total, before[i * subsets + subset], running[subsets - 1 - subset])
        job.y[start + i] = unscaled(total)
        multiply(job, running, start + i)


cdef void do_rows(void* argument, Py_ssize_t start, Py_ssize_t end, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t row
    for row in range(start, end):
        if job.order or not do_plain_row(job, row):
            do_row(job, row, <Scaled*>scratch)
