"""Files that other tools wrote, and damaged ones."""

import math
import pickle
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import in_onnx_runtime, loaded, model, node, operators, saved, tensor
from sample_tensors import assert_same_bits

import nnc
from nnc.interop.onnx.programs import VARIANTS_KEPT

X = np.float32([[1, 2, 3], [4, 5, 6]])
FIXTURE = (Path(__file__).parent / "data" / "version-0.1.onnx").read_bytes()
NEGATE = node("Neg", ["x"], ["y"])


def constant(**attribute):
    return model([node("Constant", [], ["y"], **attribute)], [])


def ours(operator, inputs=("x",), outputs=("y",), **attributes):
    return node(operator, inputs, outputs, domain="nnc", **attributes)


def scatter(indices=(2, 1), updates=(2, 3), opset=18, **attributes):
    inputs = [tensor("x"), tensor("i", indices, "int64"), tensor("u", updates)]
    nodes = [node("ScatterND", ["x", "i", "u"], ["y"], **attributes)]
    return model(nodes, inputs, [tensor("y")], opset)


def waiting(*nodes):
    """The nodes come after `s`, a sum whose axes are a graph input."""
    inputs = [tensor("x"), tensor("axes", ("k",), "int64")]
    first = [node("Identity", ["axes"], ["a"]), node("ReduceSum", ["x", "a"], ["s"], keepdims=0)]
    return model([*first, *nodes], inputs, [tensor("y", (None,))])


def edited(found, edit):
    edit(found)
    return found


def with_initializer(**fields):
    found = model([NEGATE])
    found.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, **fields)
    return found


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ({"value_float": 0.1}, np.float32(0.1)),
        ({"value_floats": [1.0, 2.0]}, np.float32([1, 2])),
        ({"value_int": 2**53 + 1}, np.int64(2**53 + 1)),
        ({"value_ints": [1, 2]}, np.int64([1, 2])),
        ({"value": helper.make_tensor("", TensorProto.FLOAT16, [1], [1.5])}, np.float16([1.5])),
    ],
)
def test_each_kind_of_constant(attribute, expected, tmp_path):
    assert_same_bits(loaded(tmp_path, constant(**attribute))()["y"], expected)


@pytest.mark.parametrize("opset", [13, 18, onnx.defs.onnx_opset_version()])
def test_constant_shapes_and_axes_and_open_dimensions(opset, tmp_path):
    nodes = [
        node("Constant", [], ["shape"], value_ints=[2, 1, 1]),
        node("Expand", ["x", "shape"], ["wide"]),
        node("ReduceSum", ["wide", "axes"], ["sum"], domain="ai.onnx"),
        node("ReduceSum", ["z", ""], ["all"]),
        node("Mul", ["sum", "all"], ["y"]),
    ]
    inputs = [tensor("x", (None, -1)), tensor("z", ("dim1",))]
    program = loaded(tmp_path, model(nodes, inputs, opset=opset, axes=[0, -1]))
    assert program.inputs["x"].shape == ("dim2", "dim3")
    assert_same_bits(program(x=X, z=[1, 0, 0, 0, 2])["y"], np.float32([[[36], [90]]]))


@pytest.mark.parametrize("reduction", ["none", "add", "mul"])
def test_a_scatter_with_indices_from_the_call_stays_standard(reduction, tmp_path):
    original = scatter(reduction=reduction)
    inputs = {"x": X, "i": np.int64([[-1], [0]]), "u": X * 10}
    program = loaded(tmp_path, original)
    found = saved(tmp_path, program)
    assert operators(found) == ["ScatterND"]
    for either in (original, found):
        assert_same_bits(program(**inputs)["y"], in_onnx_runtime(either, **inputs)["y"])
    with pytest.raises(nnc.IndexRangeError):
        program(**inputs | {"i": [[2], [0]]})


def test_axes_from_the_call_specialise_the_plan(tmp_path):
    program = loaded(tmp_path, waiting(ours("ewneg_forward", ["s"], ["n"]), node("Neg", "n", "y")))
    assert isinstance(program, nnc.Program)
    assert list(program.inputs) == ["x", "axes"]
    copies = (
        program,
        pickle.loads(pickle.dumps(program)),
        loaded(tmp_path, saved(tmp_path, program)),
    )
    for axes, expected in [([0], X.sum(0)), ([-1], X.sum(1)), ([], X.sum()), ([0], X.sum(0))]:
        for copy in copies:
            assert_same_bits(copy(x=X, axes=axes)["y"], expected)
    assert program.specialise(axes=[1]).plan({"axes": (1,)}).output_bytes == 8
    for wrong, error, message in [
        ({}, nnc.ArgumentError, "needs input axes"),
        ({"axes": [2]}, nnc.ShapeError, r"node 1 \(ReduceSum.*no axis 2"),
        ({"axes": [0.5]}, nnc.DTypeError, "input axes"),
        ({"axes": np.int32([0])}, nnc.DTypeError, "input axes"),
        ({"axes": [[0]]}, nnc.ShapeError, "input axes"),
        ({"axes": [0], "z": X}, nnc.ArgumentError, "no input 'z'"),
    ]:
        with pytest.raises(error, match=message):
            program(x=X, **wrong)


def test_shapes_from_many_threads_keep_a_bounded_number_of_programs(tmp_path):
    inputs = [tensor("x"), tensor("shape", (3,), "int64")]
    expand = model([node("Expand", ["x", "shape"], ["y"])], inputs, [tensor("y", ("n", 2, 3))])
    program = loaded(tmp_path, expand)
    first = program.specialise(shape=[0, 1, 1])
    assert program.specialise(shape=np.int64([0, 1, 1])) is first
    with ThreadPoolExecutor(4) as pool:
        sizes = range(1, 2 * VARIANTS_KEPT)
        results = pool.map(lambda n: program(x=X, shape=[n, 1, 1])["y"], sizes)
        for n, y in zip(sizes, results, strict=True):
            assert_same_bits(y, np.broadcast_to(X, (n, 2, 3)))
    assert len(program._variants) <= VARIANTS_KEPT


def test_an_input_with_an_initializer_is_optional(tmp_path):
    nodes = [node("Mul", ["x", "w"], ["p"]), node("ReduceSum", ["p", "axes"], ["y"])]
    inputs = [tensor("w", ("m",)), tensor("axes", (1,), "int64"), tensor("x")]
    found = model(nodes, inputs, [tensor("y", (None, None))], w=np.float32([1, 2, 3]), axes=[0])
    program = loaded(tmp_path, found)
    assert list(program.inputs) == ["x", "w", "axes"]
    assert program.plan().output_bytes == 12
    for given in [{}, {"w": np.float32([5])}, {"axes": np.int64([1])}, {}]:
        assert_same_bits(program(x=X, **given)["y"], in_onnx_runtime(found, x=X, **given)["y"])


SEQUENCE = helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, [2])
INTEGER = [tensor("x", dtype="int32")]
REFUSED = {
    "needs: Atan, Det, Rellu$": model(
        [node("Det", "x", "d"), node("Rellu", "d", "r"), node("Atan", "r", "y")]
    ),
    r"node 'mine' \(Neg\)": model([node("Neg", ["x", "x"], ["y"], "mine")]),
    r"node 2 \(Not, which makes 'y'\).*is float32": waiting(node("Not", ["s"], ["y"])),
    "needs: com.example.Neg": model([node("Neg", ["x"], ["y"], domain="com.example")]),
    "version 6 of the standard": model([NEGATE], opset=6),
    "attribute axis is missing": model([node("Concat", "xx", "y")]),
    "version 999 of the standard": model([NEGATE], opset=999),
    r"node 3 \(Exp.*is int64": waiting(node("Size", "s", "n"), node("Exp", "n", "y")),
    "input input is int32": model([node("Exp", ["x"], ["y"])], INTEGER),
    "int8, which opset 13": model([node("Add", "xx", "y")], [tensor("x", (), "int8")], opset=13),
    "input B is float64, but input A is float32": model([node("Add", "xw", "y")], w=1.0),
    r"node 0 \(Add.*does not broadcast": model([node("Add", "xw", "y")], w=np.float32([1, 2])),
    "3 inputs": model([node("Add", "xxx", "y")]),
    "2 outputs": model([node("Neg", "x", "yz")]),
    "input B is missing": model([node("Div", ["x", ""], ["y"])]),
    "input data_0 is missing": model([node("Sum", [], ["y"])]),
    "no attribute 'axes'": model([node("ReduceSum", "x", "y", axes=[0])]),
    "must be of type INT": model([node("ReduceSum", "x", "y", keepdims="no")]),
    "but not 'max'": scatter(reduction="max"),
    "no attribute 'reduction' in opset 13": scatter(opset=13, reduction="add"),
    "must end in a size from 1 to 2": scatter((2, 3), (2,)),
    r"updates has shape \(3,\)": scatter(updates=(3,)),
    "must be 1-D": model([node("Expand", "xw", "y")], w=3),
    "-1 is no dimension": model([node("Expand", "xw", "y")], w=[-1, 3]),
    "cycle": model([node("Add", "xz", "y"), node("Neg", "y", "z")]),
    r"\(Neg.*cycle": model([node("Neg", "y", "y")]),
    "nothing defines 'q'": model([node("Neg", "q", "y")]),
    "output 'y': nothing defines": model([]),
    "'y' is defined twice": model([NEGATE, NEGATE]),
    "declared twice": model([NEGATE], [tensor("x"), tensor("x")]),
    "no output": model([NEGATE], outputs=[]),
    "name of an input": model([], outputs=[tensor("x")]),
    "declared as int64, but it is float32": model([NEGATE], outputs=[tensor("y", dtype="int64")]),
    r"declared as float32 \(3, 2\)": model([NEGATE], outputs=[tensor("y", (3, 2))]),
    "its initializer is float64": model([NEGATE], x=np.ones((2, 3))),
    "its type is sequence": model([node("Identity", "x", "y")], [SEQUENCE]),
    "no element type complex64": model(
        [node("Identity", "x", "y")], [tensor("x", dtype="complex64")]
    ),
    "rank is not declared": model([NEGATE], [tensor("x", None)]),
    "attribute 'value_string'": constant(value_string="text"),
    "2 values": constant(value_int=1, value_float=1.0),
    "sparse": edited(model([NEGATE]), lambda m: m.graph.sparse_initializer.add()),
    "1,000,000,000,000,000 elements": with_initializer(dims=[10**15], raw_data=bytes(8)),
    "not the 3 elements": with_initializer(dims=[3], float_data=[1, 2]),
    "'w': -1 is no dimension": with_initializer(dims=[-1], float_data=[1, 2]),
    "did you mean": model([ours("ewnegg_forward")]),
    "2 inputs, but the slots are: x": model([ours("ewneg_forward", "xx")]),
    "ewdiv_backward: ": model([ours("ewdiv_backward")]),
    "parameter keepdims": model([ours("reduce_sum_forward", keepdims="1")]),
    "is not JSON": model([ours("reduce_sum_forward", axes="[" * 100_000)]),
    "no result to give the name 'y'": model([ours("noop_forward")]),
    "'w' is no tensor": model([ours("Number", "", "w", value="1.0"), node("Add", "xw", "y")]),
    "version 3 of the domain nnc": model([ours("ewneg_forward")], version=3),
    "among yours": model([ours("ewneg_forward", command='"user"')]),
    "can only be": model([ours("ewneg_forward", command='"other"')]),
    "no ONNX file": b"\x93NUMPY",
    "lacks a graph": b"",
    "not UTF-8|damaged": model([node("Neg", "x", ["Q@Q"])])
    .SerializeToString()
    .replace(b"Q@Q", b"\xff\xff\xff"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(message, tmp_path):
    with pytest.raises(nnc.FormatError, match=message) as refusal:
        loaded(tmp_path, REFUSED[message])
    assert str(refusal.value).startswith(f"{tmp_path / 'model.onnx'}: ")


def test_names_in_messages_are_short_and_plain(tmp_path):
    name = "\x1b[2J\n" * 10_000
    with pytest.raises(nnc.FormatError) as refusal:
        loaded(tmp_path, model([node(name, [name], ["y"], name)]))
    assert str(refusal.value).isprintable()
    assert len(str(refusal.value)) < 700


def test_what_is_past_a_limit_is_refused(tmp_path):
    empty_nodes = b"\x0a\x00" * 1_000_001
    graph = onnx.ModelProto(graph=onnx.GraphProto.FromString(empty_nodes)).SerializeToString()
    for message, contents in {
        "1,000,002 nodes": model([NEGATE]).SerializeToString() + graph,
        "rank 65": model([NEGATE], [tensor("x", (1,) * 65)]),
        "rank 64": model([node("Expand", "xw", "y")], w=[1] * 100_000),
        "65,536 slots": model([node("Sum", "x" * 65_537, "y")]),
    }.items():
        with pytest.raises(nnc.LimitError, match=message):
            loaded(tmp_path, contents)
    with open(tmp_path / "sparse.onnx", "wb") as file:
        file.truncate(2**31)
    with pytest.raises(nnc.LimitError, match="2 GiB"):
        nnc.load(file.name)


def test_a_result_too_large_for_memory(tmp_path):
    program = loaded(tmp_path, model([node("Expand", "xw", "y")], w=[2**55, 1, 1]))
    with pytest.raises(nnc.OutOfMemoryError):
        program(x=X)


def test_every_truncation_is_refused(tmp_path):
    for length in range(0, len(FIXTURE), 3):
        with pytest.raises(nnc.FormatError):
            loaded(tmp_path, FIXTURE[:length])


def mutated_bytes(rng, contents):
    contents = bytearray(contents)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(contents))
        contents[at] = rng.choice([contents[at] ^ 1 << rng.randrange(8), rng.choice(contents), 0])
    return bytes(contents)


def mutated_fields(rng, contents):
    """Stays a valid message, so that it reaches past the parser."""
    found = onnx.ModelProto.FromString(contents)
    messages, places, texts = [found], [], ["", "nnc", "Spec", "Number", "Expand", "Constant"]
    for message in messages:
        for field, value in message.ListFields():
            repeated = hasattr(value, "extend")
            places.append((message, field.name, repeated))
            for entry in value if repeated else [value]:
                (messages if field.message_type else texts if type(entry) is str else []).append(
                    entry
                )
    choices = {
        str: texts,
        int: [0, 1, 2, 3, 4, 6, 7, 9, 10, 11, 13, 64, -1, -2, 2**31 - 1, 2**62],
        float: [0.0, float("nan")],
        bytes: [
            *(b"", b"null", b"true", b"-1", b"1e999", b"{}", b"[{}]", b'"n"', b'["q"]', b"[0, 0]"),
            *(b"9" * 400, b"9" * 5000, b'"\\ud800"', b"\xff", b"mul", struct.pack("<q", -3)),
        ],
    }
    for message, name, repeated in rng.sample(places, rng.choice([1, 1, 2, 3])):
        value = getattr(message, name)
        at = rng.randrange(len(value)) if repeated else None
        kind = type(value[at] if repeated else value)
        try:
            if kind in choices and rng.random() < 0.8:
                new = rng.choice(choices[kind])
                value.__setitem__(at, new) if repeated else setattr(message, name, new)
            elif not repeated:
                message.ClearField(name)
            elif rng.random() < 0.5:
                value.append(value[at])
            else:
                del value[at]
        except ValueError:  # the field cannot hold that number
            continue
    return found.SerializeToString()


def exercise(contents, folder):
    """Load, and run and save if all is small. Returns how far it got."""
    try:
        program = loaded(folder, contents)
        inputs = {}
        for name, spec in program.inputs.items():
            shape = [1 if isinstance(size, str) else size for size in spec.shape]
            if math.prod(shape) > 1000 or max(shape, default=0) > 1000:
                return "loaded"
            inputs[name] = np.zeros(shape, spec.dtype)
        if hasattr(program, "specialise"):
            program = program.specialise(**inputs)
        specs = program.plan({name: x.shape for name, x in inputs.items()}).specs.values()
        if any(math.prod(spec.shape) > 10_000 for spec in specs):
            return "loaded"
        program(**inputs)
    except nnc.Error:
        return "refused"
    program.save(folder / "again.onnx")
    nnc.load(folder / "again.onnx")
    return "ran"


SEEDS = [
    FIXTURE,
    scatter(reduction="add").SerializeToString(),
    waiting(
        node("Constant", [], "c", value_ints=[2, 1]),
        node("Expand", "sc", "e"),
        node("Constant", [], "d", value=helper.make_tensor("", TensorProto.FLOAT, [1], [2])),
        node("Sum", "ede", "f"),
        node("Reciprocal", "f", "y"),
    ).SerializeToString(),
]


@pytest.mark.parametrize("mutate", [mutated_bytes, mutated_fields])
@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_only_our_errors_come_out_of_mutated_files(seed, mutate, tmp_path):
    rng = random.Random(seed)
    outcomes = {exercise(mutate(rng, SEEDS[seed]), tmp_path) for _ in range(300)}
    assert outcomes >= {"refused", "ran"}
