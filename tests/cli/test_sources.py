"""`nnc show --source`."""

from cli_calls import run


def test_it_prints_the_loop_that_the_build_compiled():
    source = run("show", "ewexp", "--source", "cython", "--dtype", "float64").stdout
    assert "cdef inline bint ewexp_float64_sweep(" in source
    assert "for i in range(n):" in source


def test_a_command_without_generated_code_is_refused():
    result = run("show", "gemm", "--source", "cython")
    assert result.exit_code == 2
    assert "only element-wise formulas and definitions" in result.stderr
