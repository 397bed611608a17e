"""The part of a pool's source that one element of its result reads."""

cdef struct Axis:
    # As in windows.py.
    Py_ssize_t size
    Py_ssize_t windows
    Py_ssize_t taps
    Py_ssize_t stride
    Py_ssize_t dilation
    Py_ssize_t before
    Py_ssize_t after
    Py_ssize_t common   # the greatest divisor of stride and dilation
    Py_ssize_t inverse  # of stride / common, modulo dilation / common

# The indices first, first + step, ... along one axis.
cdef struct Span:
    Py_ssize_t first
    Py_ssize_t count
    Py_ssize_t step


cdef inline Py_ssize_t steps_to(Py_ssize_t distance, Py_ssize_t step) noexcept nogil:
    """The fewest steps that go at least that far."""
    return 0 if distance <= 0 else distance if step == 1 else (distance + step - 1) // step


cdef inline Span elements_of(Axis* axis, Py_ssize_t window) noexcept nogil:
    cdef Py_ssize_t start = window * axis.stride - axis.before
    cdef Py_ssize_t skipped = steps_to(-start, axis.dilation)
    cdef Py_ssize_t end = min(steps_to(axis.size - start, axis.dilation), axis.taps)
    return Span(start + skipped * axis.dilation, max(end - skipped, 0), axis.dilation)


cdef inline Span windows_with(Axis* axis, Py_ssize_t element) noexcept nogil:
    """They solve window * stride = position, modulo the dilation."""
    cdef Py_ssize_t position = element + axis.before, step = axis.dilation // axis.common
    cdef Py_ssize_t first = steps_to(position - (axis.taps - 1) * axis.dilation, axis.stride)
    cdef Py_ssize_t end = min(position // axis.stride + 1, axis.windows)
    if position % axis.common:
        return Span(0, 0, step)
    first += (position // axis.common % step * axis.inverse + step - first % step) % step
    return Span(first, steps_to(end - first, step), step)


cdef inline bint are_whole(Axis* axis, Span windows) noexcept nogil:
    """Whether there are some windows, and none has a tap outside the image."""
    cdef Py_ssize_t last = windows.first + (windows.count - 1) * windows.step
    return (
        windows.count > 0
        and elements_of(axis, windows.first).count == elements_of(axis, last).count == axis.taps
    )


cdef inline Py_ssize_t divisor_of(Axis* axis, Py_ssize_t window, bint with_pads) noexcept nogil:
    """The taps that a mean counts. With `ceil_mode`, some may lie past the padding too."""
    cdef Py_ssize_t padded = axis.before + axis.size + axis.after
    if with_pads:
        return min(steps_to(padded - window * axis.stride, axis.dilation), axis.taps)
    return elements_of(axis, window).count
