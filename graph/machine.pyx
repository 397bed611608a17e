"""The compiled path of a program's call: find the plan for these shapes, and run it."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_GetItem
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcmp

from .instructions cimport ConvertNumber, Instruction
from ..runtime.runners cimport Runner, items_of, tuple_of
from ..runtime.scalars cimport range_class
from ..runtime.signatures cimport (
    ABSENT, REAL_NUMBER, Signature, begin, put, put_array, put_common_shape,
)
from ..runtime.vectorcall cimport PyVectorcall_Call, PyVectorcall_NARGS, enable_vectorcall

from ..registry.cache import BoundedCache
from ..registry.catalog import change_listeners
from ..registry.dtypes import FLOATS
from ..registry.errors import ArgumentError, Error, OutOfMemoryError

cnp.import_array()

cdef enum:
    MOST_VARIANTS = 16

cdef enum Takes:
    TENSOR, INTEGER, NUMBER

cdef Py_ssize_t generation = 0


def _forget_plans():
    global generation
    generation += 1


change_listeners.append(_forget_plans)


cdef class Executable:
    """A program for inputs of certain shapes. It checks nothing, and threads can share it.

    Args:
        initial: What each register holds at the start. The inputs then go into the first ones.
        input_count: How many inputs there are.
        instructions: In their order.
        outputs: The register of each output.
    """

    def __init__(self, initial, Py_ssize_t input_count, instructions, outputs):
        self.initial, self.input_count = list(initial), input_count
        self.instructions, self.outputs = tuple(instructions), tuple(outputs)
        self.conversions = ()

    def fall_back_on(self, for_numbers):
        """`for_numbers(inputs)` compiles for a call whose number would turn into inf or 0 here."""
        self.conversions = tuple([i for i in self.instructions if isinstance(i, ConvertNumber)])
        if self.conversions:
            self.for_numbers, self.variants = for_numbers, BoundedCache(MOST_VARIANTS)

    def call(self, *inputs):
        """The outputs, for an array, a Python number or None for each input."""
        if len(inputs) != self.input_count:
            raise ArgumentError(f"the program has {self.input_count} inputs, not {len(inputs)}")
        return self.call_with(items_of(inputs))

    cdef list start(self, PyObject** inputs):
        cdef list registers = self.initial[:]
        cdef Py_ssize_t index
        for index in range(self.input_count):
            registers[index] = <object>inputs[index]
        return registers

    cdef Executable variant_for(self, list registers):
        """The executable for these inputs' numbers, which is this one if they all fit."""
        cdef ConvertNumber conversion
        for conversion in self.conversions:
            if not conversion.converter.fits(conversion.number(registers)):
                break
        else:
            return self
        operands = registers[:self.input_count]
        for conversion in self.conversions:
            operands[conversion.source] = conversion.number(registers)
        key = bytes([range_class(operands[conversion.source]) for conversion in self.conversions])
        return self.variants.get(key) or self.variants.keep(key, self.for_numbers(operands))

    cdef tuple call_with(self, PyObject** inputs):
        cdef list registers = self.start(inputs)
        cdef Py_ssize_t index
        cdef Executable variant = self.variant_for(registers)
        if variant is not self:
            return variant.call_with(inputs)
        self.execute(registers)
        cdef tuple results = PyTuple_New(len(self.outputs))
        for index in range(len(self.outputs)):
            result = registers[<Py_ssize_t>self.outputs[index]]
            Py_INCREF(result)
            PyTuple_SET_ITEM(results, index, result)
        return results

    cdef int execute(self, list registers) except -1:
        cdef Instruction instruction
        cdef Py_ssize_t register
        for entry in self.instructions:
            instruction = <Instruction>entry
            PyErr_CheckSignals()
            try:
                instruction.run(registers)
            except Error as error:
                raise error if instruction.command is None else instruction.command.blame(error)
            except MemoryError as error:
                raise OutOfMemoryError(str(error) or "out of memory") from None
            for register in instruction.frees:
                registers[register] = None
        return 0


@cython.final
cdef class ProgramRunner(Runner):
    """Runs an executable that was assembled for given outputs, on the arrays in a call's slots.

    `may_reuse(output slot, input slot)` says whether the two may be one tensor.
    """

    cdef Executable executable
    cdef tuple input_slots, output_slots
    cdef readonly object may_reuse

    def __init__(self, Executable executable not None, input_slots, output_slots, may_reuse):
        self.executable, self.may_reuse = executable, may_reuse
        self.input_slots, self.output_slots = tuple(input_slots), tuple(output_slots)
        if executable.only_runner is not None:
            self.shape_free = executable.only_runner.shape_free
            self.broadcasts = executable.only_runner.broadcasts
            self.keeps_order = executable.only_runner.keeps_order

    cdef int run(self, PyObject** inputs, PyObject** outputs, bint aliased) except -1:
        cdef list registers = self.executable.initial[:]
        cdef Py_ssize_t index, register
        for index in range(len(self.input_slots)):
            registers[index] = <object>inputs[<Py_ssize_t>self.input_slots[index]]
        cdef Executable executable = self.executable.variant_for(registers)
        if executable is not self.executable:
            operands = registers[:executable.input_count]
            if aliased:  # `may_reuse` speaks for the usual executable alone
                operands = [x.copy() if cnp.PyArray_Check(x) else x for x in operands]
            registers = executable.start(items_of(operands))
        for index in range(len(self.output_slots)):
            register = executable.outputs[index]
            registers[register] = <object>outputs[<Py_ssize_t>self.output_slots[index]]
        return executable.execute(registers)


cdef class Machine:
    """Takes the plain calls, and keeps a bounded number of executables.

    A subclass gives `_call_in_general(inputs)` and `_run_in_general(inputs)`, which take any other
    call, and `_executable(operands)`, which checks the operands and compiles for their shapes.
    """

    cdef void* vectorcall
    cdef tuple names, output_names
    cdef bytes takes
    cdef dict positions
    cdef object executables
    cdef Executable latest
    cdef Py_ssize_t generation

    def __cinit__(self):
        self.vectorcall = <void*>call_machine
        self.names, self.takes, self.positions, self.executables = (), b"", {}, {}

    def __init__(self, inputs=(), output_names=(), Py_ssize_t most_executables=0):
        self.names, self.output_names = tuple(inputs), tuple(output_names)
        self.takes = bytes([takes_of(inputs[name]) for name in self.names])
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.executables, self.generation = BoundedCache(most_executables), generation

    def __call__(self, *positional, **inputs):
        return PyVectorcall_Call(self, positional, inputs)

    def run(self, *inputs):
        """The outputs as a tuple, for an operand or None for each input in their order."""
        cdef Py_ssize_t position
        if not inputs or len(inputs) != len(self.names):
            return self._run_in_general(inputs)
        for position in range(len(inputs)):
            if inputs[position] is not None and not self.is_plain(position, inputs[position]):
                return self._run_in_general(inputs)
        return self.find(items_of(inputs)).call_with(items_of(inputs))

    cpdef dict _run_by_name(self, list operands):
        """Run on a plain array, a number or None for each input."""
        cdef tuple results = self.find(items_of(operands)).call_with(items_of(operands))
        cdef Py_ssize_t index
        return {self.output_names[index]: results[index] for index in range(len(results))}

    @property
    def plans_cached(self):
        """For how many sets of input shapes a plan is at hand."""
        return len(self.executables)

    cdef bint is_plain(self, Py_ssize_t position, operand) noexcept:
        cdef char takes = PyBytes_AS_STRING(self.takes)[position]
        if takes == TENSOR:
            return cnp.PyArray_CheckExact(operand)
        return type(operand) is int or (takes == NUMBER and type(operand) is float)

    cdef Executable find(self, PyObject** operands):
        cdef Signature signature
        cdef Executable found
        cdef Py_ssize_t position, size
        if self.generation != generation:  # a command may have a new backend
            self.generation, self.latest = generation, None
            self.executables.clear()
        begin(&signature)
        for position in range(len(self.names)):
            if cnp.PyArray_Check(<object>operands[position]):
                put_array(&signature, <cnp.ndarray>operands[position])
            else:
                put(&signature, ABSENT if <object>operands[position] is None else REAL_NUMBER)
        put_common_shape(&signature)
        if not signature.complete:
            return self.look_up(long_key(tuple_of(operands, len(self.names))), operands)
        found, size = self.latest, 8 * signature.length
        if found is None or PyBytes_GET_SIZE(found.key) != size or memcmp(
            PyBytes_AS_STRING(found.key), signature.words, size
        ):
            key = PyBytes_FromStringAndSize(<char*>signature.words, size)
            found = self.look_up(key, operands)
            found.key, self.latest = key, found
        return found

    cdef Executable look_up(self, key, PyObject** operands):
        cdef PyObject* found = PyDict_GetItem(self.executables, key)
        if found:
            return <Executable>found
        return self.executables.keep(key, self._executable(tuple_of(operands, len(self.names))))


cdef int takes_of(spec) except -1:
    if not spec.weak:
        return TENSOR
    return NUMBER if spec.dtype in FLOATS else INTEGER


cdef tuple long_key(tuple operands):
    """The key of a call with more axes in all than a signature holds."""
    return tuple([(x.shape, x.dtype) if cnp.PyArray_Check(x) else x is None for x in operands])


cdef object call_machine(Machine self, PyObject** values, size_t flagged, PyObject* keywords):
    cdef tuple names = <tuple>keywords if keywords else ()
    cdef Py_ssize_t index, position, count = len(self.names)
    cdef list operands = [None] * count
    cdef PyObject* found
    if PyVectorcall_NARGS(flagged):
        raise ArgumentError(f"a program takes its inputs by name: {', '.join(self.names)}")
    for index in range(len(names)):
        position = index
        if index >= count or names[index] is not self.names[index]:
            found = PyDict_GetItem(self.positions, names[index])
            position = <object>found if found else -1
        if position < 0 or not self.is_plain(position, <object>values[index]):
            return self._call_in_general(dict(zip(names, tuple_of(values, len(names)))))
        operands[position] = <object>values[index]
    return Machine._run_by_name(self, operands)


def called_directly(type kind not None):
    """A class decorator. Python 3.11 does not hand down vectorcall, which saves two dicts."""
    cdef Machine sample = Machine.__new__(Machine)
    enable_vectorcall(<PyTypeObject*>kind, <char*>&sample.vectorcall - <char*><PyObject*>sample)
    return kind


called_directly(Machine)
