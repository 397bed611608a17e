# Written by tools/fit_coefficients.py.

from libc.math cimport fma, fmaf


cdef inline float exp_tail_float(float x) noexcept nogil:
    """(exp(x) - 1 - x) / x**2 for |x| <= log(2) / 2"""
    cdef float square = x * x, odd, even
    odd = 0.008368685841560364
    odd = fmaf(odd, square, 0.1666652113199234)
    even = 0.001381980604492128
    even = fmaf(even, square, 0.041668277233839035)
    return fmaf(fmaf(even, x, odd), x, 0.4999999403953552)


cdef inline double exp_tail_double(double x) noexcept nogil:
    """(exp(x) - 1 - x) / x**2 for |x| <= log(2) / 2"""
    cdef double square = x * x, odd, even
    odd = 2.5005535777562875e-08
    odd = fma(odd, square, 2.7557565617015167e-06)
    odd = fma(odd, square, 0.00019841269535696715)
    odd = fma(odd, square, 0.008333333333476679)
    odd = fma(odd, square, 0.16666666666666452)
    even = 2.763034432834912e-07
    even = fma(even, square, 2.480149279952114e-05)
    even = fma(even, square, 0.0013888888943995226)
    even = fma(even, square, 0.04166666666652806)
    return fma(fma(even, x, odd), x, 0.5000000000000011)


cdef inline float log_tail_float(float x) noexcept nogil:
    """(log(1 + x) - x) / x**2 for sqrt(1/2) <= 1 + x <= sqrt(2)"""
    cdef float square = x * x, odd, even
    odd = 0.12914729118347168
    odd = fmaf(odd, square, 0.141805961728096)
    odd = fmaf(odd, square, 0.20002013444900513)
    odd = fmaf(odd, square, 0.33333325386047363)
    even = -0.0762317031621933
    even = fmaf(even, square, -0.13247500360012054)
    even = fmaf(even, square, -0.16608430445194244)
    even = fmaf(even, square, -0.25001609325408936)
    return fmaf(fmaf(even, x, odd), x, -0.49999988079071045)


cdef inline double atanh_tail_double(double x) noexcept nogil:
    """(2 atanh(s) / s - 2) / x, where x = s**2 and |s| <= 3 - 2 sqrt(2)"""
    cdef double square = x * x, odd, even
    odd = 0.15314085759833676
    odd = fma(odd, square, 0.222221986056694)
    odd = fma(odd, square, 0.3999999999941666)
    even = 0.14795623848840772
    even = fma(even, square, 0.18183562816979493)
    even = fma(even, square, 0.2857142874202295)
    return fma(fma(even, x, odd), x, 0.6666666666666734)
