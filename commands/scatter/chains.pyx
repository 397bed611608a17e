"""Walks along the updates of each row, for the gradients of products and quotients.

All arrays are dense. `rows` is int64 and within range, and the rest are float64 with one line for
each update or each row.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ...runtime.cpu.scaled cimport Scaled, as_scaled, normalised, scaled_product, unscaled
from ...runtime.cpu.threads cimport launch

import numpy as np

cnp.import_array()

cdef enum:
    ELEMENTS_PER_TASK = 1 << 16
    WORK_PER_ELEMENT = 500

ctypedef void (*step_t)(Walk* walk, Py_ssize_t update, Py_ssize_t cell) noexcept nogil

cdef struct Walk:
    step_t step
    bint reverse
    Py_ssize_t count
    Py_ssize_t width
    Py_ssize_t per_task
    int64_t* rows
    double* factors
    double* terms
    double* results
    double* states
    Scaled* products  # of each row, so far
    Scaled* before    # for each update, its row's product when its turn came


cdef inline Scaled times(Scaled product, double factor) noexcept nogil:
    return normalised(scaled_product(product, as_scaled(factor)))


cdef inline Scaled over(Scaled product, double divisor) noexcept nogil:
    cdef Scaled by = as_scaled(divisor)
    return normalised(Scaled(product.mantissa / by.mantissa, product.exponent - by.exponent))


cdef void run_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Walk* walk = <Walk*>argument
    cdef Py_ssize_t turn, update, row, column
    for turn in range(task * walk.per_task, min((task + 1) * walk.per_task, walk.count)):
        update = walk.count - 1 - turn if walk.reverse else turn
        row = walk.rows[update] if walk.rows else update
        for column in range(walk.width):
            walk.step(walk, update * walk.width + column, row * walk.width + column)


cdef int run(Walk* walk, step_t step, rows, Py_ssize_t count, bint reverse=False) except -1:
    """Take a step for each element of each update, in order; or of each row, if `rows` is None."""
    walk.step, walk.count, walk.reverse = step, count, reverse
    walk.rows = NULL if rows is None else <int64_t*>data_of(rows)
    walk.per_task = ELEMENTS_PER_TASK // max(walk.width, 1) + 1
    return launch(
        run_task, walk, count // walk.per_task + 1, 1, <double>count * walk.width * WORK_PER_ELEMENT
    )


cdef inline double* data_of(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef void recur(Walk* walk, Py_ssize_t update, Py_ssize_t cell) noexcept nogil:
    walk.results[update] = walk.states[cell]
    walk.states[cell] = walk.states[cell] * walk.factors[update] + walk.terms[update]


def scan(states, rows, factors, terms, results, bint reverse):
    """Each update writes down its row's state, then sets that to state * factor + term."""
    cdef Walk walk
    walk.width, walk.states, walk.results = states.shape[1], data_of(states), data_of(results)
    walk.factors, walk.terms = data_of(factors), data_of(terms)
    run(&walk, recur, rows, len(rows), reverse)


cdef void start(Walk* walk, Py_ssize_t _, Py_ssize_t cell) noexcept nogil:
    walk.products[cell] = as_scaled(walk.states[cell])


cdef void finish(Walk* walk, Py_ssize_t _, Py_ssize_t cell) noexcept nogil:
    walk.states[cell] = unscaled(walk.products[cell])


cdef void multiply_forwards(Walk* walk, Py_ssize_t update, Py_ssize_t cell) noexcept nogil:
    walk.before[update] = walk.products[cell]
    walk.products[cell] = times(walk.products[cell], walk.factors[update])


cdef void multiply_backwards(Walk* walk, Py_ssize_t update, Py_ssize_t cell) noexcept nogil:
    cdef Scaled after = walk.products[cell]
    walk.products[cell] = times(after, walk.factors[update])
    walk.results[update] = unscaled(normalised(scaled_product(walk.before[update], after)))


cdef void divide(Walk* walk, Py_ssize_t update, Py_ssize_t cell) noexcept nogil:
    walk.products[cell] = over(walk.products[cell], walk.factors[update])


cdef void divisor_gradient(Walk* walk, Py_ssize_t update, Py_ssize_t cell) noexcept nogil:
    cdef Scaled result = times(walk.products[cell], walk.terms[cell])
    walk.results[update] = -unscaled(over(result, walk.factors[update]))


def gradients(bint divides, g, target, rows, factors):
    """Turn `g` into the target's gradient, and `factors` into theirs unless `target` is None."""
    cdef Walk walk
    products = np.empty(2 * g.size)
    before = np.empty(0 if divides else 2 * factors.size)
    walk.width, walk.products = g.shape[1], <Scaled*>data_of(products)
    walk.before = <Scaled*>data_of(before)
    walk.factors = walk.results = data_of(factors)
    if not divides:
        walk.states = data_of(g if target is None else target)
        run(&walk, start, None, len(g))
        run(&walk, multiply_forwards, rows, len(rows))
    walk.states = data_of(g)
    run(&walk, start, None, len(g))
    run(&walk, divide if divides else multiply_backwards, rows, len(rows), not divides)
    if divides and target is not None:
        walk.terms = data_of(target)
        run(&walk, divisor_gradient, rows, len(rows))
    run(&walk, finish, None, len(g))
