"""A model as it is stored: its message, and apart from that, the values of its initializers.

Large tensors go straight from the file into their arrays, so a model is in memory only once.
"""

import io
import math
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper

from ...graph.constants import frozen_copy
from ...graph.nodes import MAX_NODES
from ...registry.errors import Error, FormatError, LimitError
from ...registry.specs import TensorSpec
from ...runtime.tensors import NUMPY_DTYPES, Array
from .values import MAX_FILE_BYTES, check_file_size, checked_text, dtype_of, quoted, read_tensor

_LARGE_BYTES = 1 << 16
_PATH_TO_DATA = (
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
)
_VARINT, _LENGTH_PREFIXED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
"""The wire types of Protocol Buffers."""
_OWN_FILE = "\0"
"""The location of data that was left in the model's own file. No path can have this name."""


@attrs.frozen(eq=False)
class Source:
    """What a file holds."""

    model: ModelProto
    """It has no initializers."""
    initializers: Mapping[str, Array]
    """Read-only, in C order."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.model.SerializeToString(), self.initializers)

    def whole_model(self) -> ModelProto:
        """The model with its initializers in it."""
        check_file_size(sum(array.nbytes for array in self.initializers.values()))
        model = ModelProto()
        model.CopyFrom(self.model)
        for name, array in self.initializers.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model


def _unpickled(message: bytes, initializers: Mapping[str, Array]) -> Source:
    for array in initializers.values():
        array.flags.writeable = False
    return Source(ModelProto.FromString(message), initializers)


def read_source(path: str) -> Source:
    """Read a file, and the external data that it names."""
    with open(path, "rb") as opened:
        status = os.fstat(opened.fileno())
        check_file_size(status.st_size)
        file = opened if stat.S_ISREG(status.st_mode) else io.BytesIO(opened.read(MAX_FILE_BYTES))
        model = _parse(file)
        data = _Data(file, Path(path).parent)
        initializers: dict[str, Array] = {}
        for tensor in model.graph.initializer:
            with located("initializer", 0, tensor):
                if checked_text(tensor.name) in initializers or not tensor.name:
                    raise FormatError("its name is empty, or defined twice")
                initializers[tensor.name] = data.array_of(tensor)
        for position, node in enumerate(model.graph.node):
            for tensor in (a.t for a in node.attribute if a.t.data_location == a.t.EXTERNAL):
                with located("node", position, node):
                    tensor.CopyFrom(numpy_helper.from_array(data.array_of(tensor)))
    model.graph.ClearField("initializer")
    # A message keeps the memory of a field that was cleared, and a new one does not.
    return Source(ModelProto.FromString(model.SerializeToString()), initializers)


@contextmanager
def located(
    kind: str, position: int, part: NodeProto | TensorProto | ValueInfoProto
) -> Iterator[None]:
    """Have errors name this part of the file."""
    try:
        yield
    except Error as error:
        label = f"{kind} {quoted(part.name)}"
        if isinstance(part, NodeProto):
            operator = quoted(part.op_type).strip("'")
            makes = f", which makes {quoted(part.output[0])}" if part.output else ""
            label = f"{label} ({operator})" if part.name else f"node {position} ({operator}{makes})"
        raise type(error)(f"{label}: {error}") from None


def _parse(file: BinaryIO) -> ModelProto:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        model: ModelProto = ModelProto.FromString(_without_large_data(file, size, _PATH_TO_DATA))
    except (DecodeError, UnicodeDecodeError, EOFError):
        raise FormatError("it is no ONNX file, or it is truncated or damaged") from None
    if not (model.ir_version and model.HasField("graph") and model.opset_import):
        raise FormatError("it is no ONNX file, or it is truncated: it lacks a graph or a version")
    if len(model.graph.node) > MAX_NODES:
        raise LimitError(f"{len(model.graph.node):,} nodes are past the limit of {MAX_NODES:,}")
    if model.graph.sparse_initializer:
        raise FormatError("it has sparse initializers, and nnc has only dense tensors")
    return model


def _without_large_data(file: BinaryIO, end: int, path: tuple[int, ...]) -> bytes:
    """The message up to `end`, with each large field at `path` turned into external data."""
    parts, uncopied = [], file.tell()
    while (start := file.tell()) < end:
        number, wire_type = divmod(key := _read_varint(file), 8)
        if wire_type in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[wire_type]
        elif wire_type in (_VARINT, _LENGTH_PREFIXED):
            length = _read_varint(file) * (wire_type == _LENGTH_PREFIXED)
        else:
            raise EOFError
        body = file.tell()
        if body + length > end:
            raise EOFError
        if number == path[0] and length >= _LARGE_BYTES:
            if path[1:]:
                inner = _without_large_data(file, body + length, path[1:])
                field = _varint(key) + _varint(len(inner)) + inner
            else:
                field = _external(location=_OWN_FILE, offset=str(body), length=str(length))
            file.seek(uncopied)
            parts += [file.read(start - uncopied), field]
            uncopied = body + length
        file.seek(body + length)
    file.seek(uncopied)
    return b"".join([*parts, file.read(end - uncopied)])


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise EOFError


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _external(**entries: str) -> bytes:
    """The fields of a tensor that say where its data is."""
    tensor = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)
    fields: bytes = tensor.SerializeToString()
    return fields


class _Data:
    """Reads tensors, from the message, the model's own file or a regular file in its folder."""

    def __init__(self, own_file: BinaryIO, folder: Path) -> None:
        self._own_file, self._folder = own_file, Path(os.path.realpath(folder))
        self._regions: dict[object, Array] = {}
        self._bytes_read: dict[object, int] = {}

    def array_of(self, tensor: TensorProto) -> Array:
        """A tensor's values, read-only."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return frozen_copy(read_tensor(tensor))
        spec = TensorSpec(tensor.dims, dtype_of(tensor.data_type))
        entries = {entry.key: checked_text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        if location == _OWN_FILE:
            return self._read(self._own_file, None, spec, entries)
        try:
            with self._open(location) as file:
                status = os.fstat(file.fileno())
                return self._read(file, (status.st_dev, status.st_ino), spec, entries)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise FormatError(f"its external data {quoted(location)}: {cause}") from None

    def _open(self, location: str) -> BinaryIO:
        path = Path(os.path.realpath(self._folder / location))
        if os.path.isabs(location) or not path.is_relative_to(self._folder):
            raise FormatError("it must be a relative path that stays inside the model's folder")
        if not stat.S_ISREG(path.lstat().st_mode):
            raise FormatError("it is no regular file")
        return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")

    def _read(
        self, file: BinaryIO, identity: object, spec: TensorSpec, entries: Mapping[str, str]
    ) -> Array:
        dtype = NUMPY_DTYPES[spec.dtype]
        needed, size = math.prod(spec.shape) * dtype.itemsize, file.seek(0, os.SEEK_END)
        offset, length = (_count(entries, *each) for each in (("offset", 0), ("length", needed)))
        if length != needed:
            raise FormatError(f"its data has {length:,} bytes, but a {spec} has {needed:,}")
        if offset + length > size:
            raise FormatError(f"it has {size:,} bytes, and the tensor ends at {offset + length:,}")
        region = identity, offset, length
        if region not in self._regions:
            self._bytes_read[identity] = self._bytes_read.get(identity, 0) + length
            if self._bytes_read[identity] > size:  # else a small file could fill the memory
                raise FormatError("the tensors in it overlap")
            data = self._regions[region] = np.empty(length, np.uint8)
            file.seek(offset)
            if file.readinto(data) != length:  # type: ignore[attr-defined]
                raise FormatError("it was cut short while it was read")
            if spec.dtype == "bool":
                np.minimum(data, 1, out=data)
            data.flags.writeable = False
        return self._regions[region].view(dtype).reshape(spec.shape)  # type: ignore[arg-type]


def _count(entries: Mapping[str, str], key: str, default: int) -> int:
    text = entries.get(key, str(default))
    if not (text.isascii() and text.isdigit() and len(text) <= 40):
        raise FormatError(f"its {key} is {quoted(text)}, and no count of bytes")
    return int(text)
