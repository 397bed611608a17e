# Written by tools/fit_coefficients.py.

from libc.math cimport fma, fmaf


cdef inline float exp_tail_float(float x) noexcept nogil:
    """(exp(x) - 1 - x) / x**2 for |x| <= log(2) / 2"""
    cdef float square = x * x, odd, even
    odd = 0.008348879404366016
    odd = fmaf(odd, square, 0.1666671633720398)
    even = 0.0013610402820631862
    even = fmaf(even, square, 0.04166996479034424)
    return fmaf(fmaf(even, x, odd), x, 0.4999999403953552)


cdef inline double exp_tail_double(double x) noexcept nogil:
    """(exp(x) - 1 - x) / x**2 for |x| <= log(2) / 2"""
    cdef double square = x * x, odd, even
    odd = 1.8673047414454812e-08
    odd = fma(odd, square, 2.7563713029883586e-06)
    odd = fma(odd, square, 0.000198412715982008)
    odd = fma(odd, square, 0.008333333333393745)
    odd = fma(odd, square, 0.1666666666666661)
    even = 2.763602956633968e-07
    even = fma(even, square, 2.4801512146567345e-05)
    even = fma(even, square, 0.0013888888936158246)
    even = fma(even, square, 0.04166666666654213)
    return fma(fma(even, x, odd), x, 0.5000000000000011)


cdef inline float log_tail_float(float x) noexcept nogil:
    """(log(1 + x) - x) / x**2 for sqrt(1/2) <= 1 + x <= sqrt(2)"""
    cdef float square = x * x, odd, even
    odd = 0.12653660774230957
    odd = fmaf(odd, square, 0.14180205762386322)
    odd = fmaf(odd, square, 0.20001690089702606)
    odd = fmaf(odd, square, 0.33333325386047363)
    even = -0.0522422268986702
    even = fmaf(even, square, -0.1352662593126297)
    even = fmaf(even, square, -0.1660756915807724)
    even = fmaf(even, square, -0.25001609325408936)
    return fmaf(fmaf(even, x, odd), x, -0.49999988079071045)


cdef inline double atanh_tail_double(double x) noexcept nogil:
    """(2 atanh(s) / s - 2) / x, where x = s**2 and |s| <= 3 - 2 sqrt(2)"""
    cdef double square = x * x, odd, even
    odd = 0.15314084253304805
    odd = fma(odd, square, 0.2222219860482929)
    odd = fma(odd, square, 0.3999999999941664)
    even = 0.14795640479151081
    even = fma(even, square, 0.18183562868898157)
    even = fma(even, square, 0.2857142874202921)
    return fma(fma(even, x, odd), x, 0.6666666666666734)
