"""The compiled path of a program's call: find the plan for these shapes, and run it."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyTypeObject
from cpython.ref cimport PyObject
from libc.string cimport memcmp

from ..runtime.prepared cimport Prepared
from ..runtime.runners cimport items_of, tuple_of
from ..runtime.signatures cimport ABSENT, Signature, begin, put, put_array, put_common_shape
from ..runtime.vectorcall cimport PyVectorcall_Call, PyVectorcall_NARGS, enable_vectorcall

from ..registry.catalog import change_listeners
from ..registry.errors import ArgumentError, Error, OutOfMemoryError

cnp.import_array()

cdef Py_ssize_t generation = 0


def _forget_plans():
    global generation
    generation += 1


change_listeners.append(_forget_plans)


@cython.final
cdef class Instruction:
    """A prepared call on registers.

    Args:
        prepared: Its positions, and the indices among its results, are registers.
        writes: The register for each output slot, or -1.
        frees: The registers that nothing reads afterwards.
        reuses: Whether any output is the tensor in a register.
        command: The command to name in an error, or None.
    """

    cdef Prepared prepared
    cdef tuple writes, frees
    cdef bint reuses
    cdef object command

    def __init__(self, Prepared prepared not None, writes, frees, bint reuses, command):
        self.prepared, self.writes, self.frees = prepared, tuple(writes), tuple(frees)
        self.reuses, self.command = reuses, command

    cdef int run(self, list registers) except -1:
        cdef PyObject** held = items_of(registers)
        cdef Py_ssize_t slot, register
        try:
            results = self.prepared.run(held, held if self.reuses else NULL)
        except Error as error:
            raise error if self.command is None else self.command.blame(error)
        except MemoryError as error:
            raise OutOfMemoryError(str(error) or "out of memory") from None
        for slot in range(len(self.writes)):
            register = self.writes[slot]
            if register >= 0:
                registers[register] = results[slot]
        for register in self.frees:
            registers[register] = None
        return 0


@cython.final
cdef class Executable:
    """A program for inputs of certain shapes. It keeps no state, so threads can share it."""

    cdef list initial
    cdef tuple instructions, output_names, output_registers
    cdef object key

    def __init__(self, initial, instructions, outputs):
        self.initial, self.instructions = list(initial), tuple(instructions)
        self.output_names, self.output_registers = tuple(outputs), tuple(outputs.values())

    cdef dict run(self, list arrays):
        cdef list registers = self.initial[:]
        cdef dict results = {}
        cdef Py_ssize_t index
        for index in range(len(arrays)):
            registers[index] = arrays[index]
        for instruction in self.instructions:
            (<Instruction>instruction).run(registers)
        for index in range(len(self.output_names)):
            results[self.output_names[index]] = registers[<Py_ssize_t>self.output_registers[index]]
        return results


cdef class Machine:
    """Takes the plain calls, and keeps a bounded number of executables.

    A subclass gives `_call_in_general(inputs)`, which takes any other call, and
    `_executable(arrays)`, which checks the inputs and compiles for their shapes.
    """

    cdef void* vectorcall
    cdef tuple names
    cdef dict positions, executables
    cdef Executable latest
    cdef Py_ssize_t most_executables, generation

    def __cinit__(self):
        self.vectorcall = <void*>call_machine
        self.names, self.positions, self.executables = (), {}, {}

    def __init__(self, names, Py_ssize_t most_executables):
        self.names = tuple(names)
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.most_executables, self.generation = most_executables, generation

    def __call__(self, *positional, **inputs):
        return PyVectorcall_Call(self, positional, inputs)

    def _run(self, list arrays not None):
        """Run on a plain array, or None, for each input."""
        return self.find(arrays).run(arrays)

    @property
    def plans_cached(self):
        """For how many sets of input shapes a plan is at hand."""
        return len(self.executables)

    cdef Executable find(self, list arrays):
        cdef Signature signature
        cdef Executable found
        cdef Py_ssize_t size
        if self.generation != generation:  # a command may have a new backend
            self.generation, self.latest = generation, None
            self.executables.clear()
        begin(&signature)
        for array in arrays:
            if array is None:
                put(&signature, ABSENT)
            else:
                put_array(&signature, <cnp.ndarray>array)
        put_common_shape(&signature)
        if not signature.complete:
            key = tuple([None if a is None else (a.shape, a.dtype) for a in arrays])
            return self.look_up(key, arrays)
        found, size = self.latest, 8 * signature.length
        if found is None or PyBytes_GET_SIZE(found.key) != size or memcmp(
            PyBytes_AS_STRING(found.key), signature.words, size
        ):
            key = PyBytes_FromStringAndSize(<char*>signature.words, size)
            found = self.latest = self.look_up(key, arrays)
        return found

    cdef Executable look_up(self, key, list arrays):
        """The cache is in the order of use, so the first entry is the one to drop."""
        cdef Executable found = self.executables.pop(key, None)
        if found is None:
            found = self._executable(arrays)
            found.key = key
        self.executables[key] = found
        if len(self.executables) > self.most_executables:
            self.executables.pop(list(self.executables)[0], None)
        return found


cdef object call_machine(Machine self, PyObject** values, size_t flagged, PyObject* keywords):
    cdef tuple names = <tuple>keywords if keywords else ()
    cdef Py_ssize_t index, position, count = len(self.names)
    cdef list arrays = [None] * count
    cdef PyObject* found
    if PyVectorcall_NARGS(flagged):
        raise ArgumentError(f"a program takes its inputs by name: {', '.join(self.names)}")
    for index in range(len(names)):
        position = index
        if index >= count or names[index] is not self.names[index]:
            found = PyDict_GetItem(self.positions, names[index])
            position = <object>found if found else -1
        if position < 0 or not cnp.PyArray_CheckExact(<object>values[index]):
            return self._call_in_general(dict(zip(names, tuple_of(values, len(names)))))
        arrays[position] = <object>values[index]
    return self.find(arrays).run(arrays)


def called_directly(type kind not None):
    """A class decorator. Python 3.11 does not hand down vectorcall, which saves two dicts."""
    cdef Machine sample = Machine.__new__(Machine)
    enable_vectorcall(<PyTypeObject*>kind, <char*>&sample.vectorcall - <char*><PyObject*>sample)
    return kind


called_directly(Machine)
