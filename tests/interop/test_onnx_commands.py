"""Every command saves, loads to the same bits, and runs in ONNX Runtime. So do users' commands."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from onnx_models import in_onnx_runtime, loaded, model, node, operators, saved, tensor
from sample_tensors import assert_same_bits

import nnc
from nnc.registry.catalog import BUILTIN
from nnc.verify.strategies import cases

WITHOUT_FUNCTION = {"cofactors", "noop", "scatter_scan", "svd"} | {
    f"{stem}_backward" for stem in ("reduce_prod", "scatter_div", "scatter_mul")
}
"""What standard operators cannot say, by name or stem."""
X = np.float32([[-1, 2, 7], [0.5, -3, 4]])


def program_of(case, named):
    """The call as a program. With `named`, sizes above 1 are names wherever the command agrees."""
    graph, operands, inputs = nnc.Graph(), list(case.inputs), {}
    for slot, x in enumerate(case.inputs):
        if isinstance(x, np.ndarray):
            shape = [f"n{size}" if named and size > 1 else size for size in x.shape]
            operands[slot], inputs[f"x{slot}"] = graph.input(f"x{slot}", shape, x.dtype), x
    made = graph.add_node(case.command, operands, case.outputs, case.params)
    outputs = {f"y{slot}": nnc.Symbol(graph, value) for slot, value in enumerate(made) if value}
    return graph.compile(**outputs), inputs


def tamed(x):
    """In a type that ONNX Runtime has kernels for, and far from its limits."""
    if not isinstance(x, np.ndarray) or x.dtype == "bool":
        return x
    if x.dtype.name not in nnc.FLOATS:
        return (x.astype("int64") % 16 if abs(x.astype(float)).max(initial=0) > 50 else x).astype(
            "int64"
        )
    with np.errstate(all="ignore"):
        x = x.astype("float32")
        return np.where((x == 0) | ((abs(x) > 1e-3) & (abs(x) < 50)), x, np.float32(0.75))


def tamed_case(case):
    inputs = list(map(tamed, case.inputs))
    if case.forward:  # its results must still be those of its inputs
        with suppress(nnc.Error):
            results = case.forward.run(list(map(tamed, case.forward.inputs)))
            pairs = zip(inputs[-len(results) :], results, strict=True)
            inputs[-len(results) :] = [y if isinstance(x, np.ndarray) else x for x, y in pairs]
    return case.but(inputs=inputs)


@pytest.mark.parametrize("command", BUILTIN.commands(), ids=lambda command: command.name)
@settings(max_examples=3, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(data=st.data())
def test_any_call_of_any_command(command, data, tmp_path_factory):
    folder, case = tmp_path_factory.getbasetemp(), data.draw(cases(command))
    if not isinstance(case.outputs, int) or not any(case.call.outputs):
        return  # a graph has no given outputs
    named = data.draw(st.booleans())
    for each in (case, tamed_case(case)):
        try:
            program, inputs = program_of(each, named)
            expected = program(**inputs)
        except nnc.Error:
            assert named or each is not case
            continue
        found = saved(folder, program)
        for name, actual in loaded(folder, found)(**inputs).items():
            assert_same_bits(actual, expected[name])
        is_seeded = not command.is_backward or getattr(each.inputs[0], "dtype", "") in nnc.FLOATS
        if {command.name, command.stem} & WITHOUT_FUNCTION or not is_seeded:
            continue
        assert all(call.overload for call in found.graph.node if call.domain)
        assert not any(call.domain for function in found.functions for call in function.node)
        # ONNX Runtime cannot work out the padding of a dilated window from a name.
        padded_by_name = named and case.params.get("auto_pad", "").startswith("SAME")
        if each is not case and all(x.size for x in inputs.values()) and not padded_by_name:
            compare_with_onnx_runtime(found, inputs, expected)


def compare_with_onnx_runtime(found, inputs, expected):
    if any(y.dtype.name == "bfloat16" or not np.isfinite(y).all() for y in expected.values()):
        return
    try:
        results = in_onnx_runtime(found, **inputs)
    except Exception as error:
        lacks_a_kernel = "NOT_IMPLEMENTED" in str(error)
        if lacks_a_kernel and any(
            x.dtype != "float32" for x in (*inputs.values(), *expected.values())
        ):
            return
        raise
    for name, ours in expected.items():
        np.testing.assert_allclose(results[name], ours, rtol=2e-3, atol=1e-4, strict=True)


@pytest.mark.parametrize(("n", "m"), [(3, 3), (1, 3), (3, 1)])
def test_gradients_of_names_that_may_broadcast_run_in_onnx_runtime(n, m, tmp_path):
    graph = nnc.Graph()
    a, b = graph.input("a", ("n", 2), "float32"), graph.input("b", ("m", 1), "float32")
    y = nnc.reduce_mean(a * a / b)
    da, db = graph.gradients(y, [a, b])
    program = graph.compile(da=da, db=db, second=graph.gradients(da, b))
    inputs = {"a": X.T[:n].copy(), "b": X.T[:m, :1].copy()}
    theirs = in_onnx_runtime(saved(tmp_path, program), **inputs)
    for name, ours in program(**inputs).items():
        np.testing.assert_allclose(theirs[name], ours, rtol=1e-5, strict=True)


def test_dimensions_that_are_expressions(tmp_path):
    graph = nnc.Graph()
    x = graph.input("x", ("n", 3), "float32")
    n = x.shape[0]
    flat = nnc.reshape(nnc.concat(x, x[1:]), shape=(-1,))
    y = nnc.pad(flat, pads=[n // 2, 1])[: 4 * n] > 0
    program = graph.compile(
        y=y, z=nnc.fill(x, value=2, shape=(2 * n + 1,)), dx=graph.gradients(flat, x)
    )
    found = saved(tmp_path, program)
    again = loaded(tmp_path, found)
    assert again.outputs == program.outputs
    for rows in (X, X[:1], np.vstack([X, X, X])):
        for results in (again(x=rows), in_onnx_runtime(found, x=rows)):
            for name, expected in program(x=rows).items():
                assert_same_bits(results[name], expected)


def test_a_weak_input_stays_weak(tmp_path):
    graph = nnc.Graph()
    y = graph.input("x", (2, 3), "float32") * graph.input("rate", (), "float64", weak=True)
    found = saved(tmp_path, graph.compile(y=y))
    assert_same_bits(loaded(tmp_path, found)(x=X, rate=0.1)["y"], X * np.float32(0.1))
    assert_same_bits(in_onnx_runtime(found, x=X, rate=np.array(0.1))["y"], X * np.float32(0.1))


@pytest.mark.parametrize("derivative", [None, lambda g, x: g * x * 1e-3])
def test_a_definition_loads_without_being_declared(derivative, tmp_path):
    registry = nnc.Registry()

    @nnc.define(registry=registry, derivative=derivative)
    def bent(x, *, by: float = 1.0):
        return nnc.log1p(x * x) * by + nnc.reduce_mean(x, axes=0)

    graph = nnc.Graph()
    x = graph.input("x", ("n", 3), "float32")
    y = bent(x, by=0.1)
    program = graph.compile(y=y, dx=graph.gradients(y, x))
    found = saved(tmp_path, program)
    assert ("nnc.bent_forward" in operators(found)) == bool(derivative)
    theirs = in_onnx_runtime(found, x=X)
    for name, expected in program(x=X).items():
        assert_same_bits(loaded(tmp_path, found)(x=X)[name], expected)
        assert_same_bits(loaded(tmp_path, found, registry=registry)(x=X)[name], expected)
        np.testing.assert_allclose(theirs[name], expected, rtol=1e-5)


def declared(name, kernel, **fields):
    registry = nnc.Registry()
    command = nnc.register_command(
        inputs="x", outputs="y", name=name, elementwise=True, registry=registry, **fields
    )(lambda: None)
    nnc.register_backend(command)(lambda x, y, **_: np.copyto(y[0], kernel(x[0])))
    return command, registry


def saved_call(folder, function):
    graph = nnc.Graph()
    return saved(folder, graph.compile(**function(graph.input("x", (2, 3), "float32"))))


def test_a_file_says_whether_a_name_is_a_users_or_built_in(tmp_path):
    mine, registry = declared("log1p", np.negative)
    found = saved_call(tmp_path, lambda x: {"mine": mine(x), "own": nnc.log1p(x * x)})
    results = loaded(tmp_path, found, registry=registry)(x=X)
    assert_same_bits(results["mine"], -X)
    assert_same_bits(results["own"], nnc.log1p(X * X))
    with pytest.raises(nnc.FormatError, match="'log1p_forward' among yours"):
        loaded(tmp_path, found)


def test_a_name_that_was_not_built_in_in_version_1_is_the_users(tmp_path):
    found = model([node("relu_forward", "x", "y", domain="nnc")], version=1)
    assert_same_bits(
        loaded(tmp_path, found, registry=declared("relu", np.negative)[1])(x=X)["y"], -X
    )
    with pytest.raises(nnc.FormatError, match="'relu_forward' among yours"):
        loaded(tmp_path, found)


@pytest.mark.parametrize(("number", "then"), [("100000", np.inf), ("-1e-9", -0.0), ("0.1", 0.1)])
def test_a_number_in_version_1_still_takes_the_tensors_type_first(number, then, tmp_path):
    nodes = [
        node("Number", "", "n", domain="nnc", value=number),
        node("ewprod_forward", "xnx", "y", domain="nnc"),
    ]
    program = loaded(tmp_path, model(nodes, [tensor("x", (2,), "float16")], version=1))
    x = np.float16([0.5, 200])
    for copy in (program, loaded(tmp_path, saved(tmp_path, program))):
        assert_same_bits(copy(x=x)["y"], nnc.ewprod(x, np.float16(then), x))


def test_a_standard_operator_loads_as_the_built_in_command(tmp_path):
    mine, registry = declared("relu", np.negative, onnx="Relu")
    found = saved_call(tmp_path, lambda x: {"y": mine(x)})
    assert operators(found) == ["Relu"]
    assert_same_bits(loaded(tmp_path, found, registry=registry)(x=X)["y"], nnc.relu(X))


@pytest.mark.parametrize("typo", ["Rellu", "relu", "Relu:add", "Upsample"])
def test_an_operator_that_onnx_lacks_is_refused(typo, tmp_path):
    mine, _ = declared("mine", np.negative, onnx=typo)
    with pytest.raises(nnc.FormatError, match=f"mine_forward: .*no standard operator '{typo}'"):
        saved_call(tmp_path, lambda x: {"y": mine(x)})


@pytest.mark.parametrize(("operator", "opset"), [("Gelu", 20), ("Atan", 18)])
def test_a_newer_operator_raises_the_files_opset(operator, opset, tmp_path):
    kernel = {"Gelu": nnc.gelu, "Atan": np.arctan}[operator]
    mine, registry = declared("mine", kernel, onnx=operator)
    found = saved_call(tmp_path, lambda x: {"y": mine(nnc.log1p(nnc.reduce_sum(x * x, 0)))})
    assert operators(found)[-1] == operator
    assert {each.opset_import[0].version for each in (found, *found.functions)} == {opset}
    ours = loaded(tmp_path, found, registry=registry)(x=X)["y"]
    np.testing.assert_allclose(in_onnx_runtime(found, x=X)["y"], ours, rtol=1e-5)
