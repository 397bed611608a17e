"""`nnc show --source`."""

from cli_calls import call


def test_it_prints_the_loop_that_the_build_compiled():
    source = call("show ewexp --source cython --dtype float64")
    assert "cdef inline bint ewexp_float64_sweep(" in source
    assert "for i in range(n):" in source


def test_a_command_without_generated_code_is_refused():
    assert "only element-wise formulas and definitions" in call("show gemm --source cython", 2)
