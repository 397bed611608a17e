"""The compiled path of a jitted call: match the arguments, run, and nest the results."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

from ...runtime.runners cimport items_of
from ...runtime.signatures cimport has_shape
from ..machine cimport Executable
from .watching cimport Watch, is_same

from ...registry.catalog import change_listeners
from ...registry.errors import Error
from ...runtime.tensors import as_input
from .scope import GRAPHS_BY_THREAD

cnp.import_array()

cdef enum:
    MOST_RECENT = 8

cdef enum Form:
    SEQUENCE
    MAPPING
    NOTHING
    ARRAY
    NUMBER
    STATIC

cdef dict graphs_by_thread = GRAPHS_BY_THREAD
cdef Py_ssize_t generation = 0


def _outdate_traces():
    global generation
    generation += 1


change_listeners.append(_outdate_traces)


cdef inline bint is_tracing() except -1:
    return len(graphs_by_thread) and <unsigned long>PyThread_get_thread_ident() in graphs_by_thread


@cython.final
cdef class Pattern:
    """A node of a tree of arguments or results, whose leaves have places among the registers."""

    cdef Form form
    cdef object structure, kind, key_of, static_key
    cdef tuple children, keys
    cdef Py_ssize_t place
    cdef int rank, type_number
    cdef Py_ssize_t shape[64]

    def __init__(self, structure, places, leaves=None):
        """`places` and `leaves` are iterators. Results have no `leaves`; see jit._Leaf."""
        cdef int axis
        self.structure, self.kind, self.keys = structure, structure.kind, structure.keys
        self.children = tuple([Pattern(child, places, leaves) for child in structure.children])
        if structure.kind is not None:
            self.form = SEQUENCE if self.keys is None else MAPPING
            if structure.kind is type(None):
                self.form = NOTHING
            return
        self.place, self.form = next(places), NUMBER
        if leaves is not None:
            self.kind, leaf, self.key_of = next(leaves)
            if self.key_of is not None:
                self.form, self.static_key = STATIC, self.key_of(leaf)
            elif cnp.PyArray_Check(leaf):
                self.form, self.rank, self.type_number = ARRAY, leaf.ndim, leaf.dtype.num
                for axis in range(self.rank):
                    self.shape[axis] = leaf.shape[axis]

    cdef bint match(self, object value, list registers) except -1:
        """Whether `value` fits. Its leaves go into the registers."""
        cdef Py_ssize_t index
        if type(value) is not self.kind:
            return False
        if self.form == SEQUENCE:
            for index in range(len(self.children)):
                # A conversion may run Python code, during which a list can change.
                if len(value) != len(self.children) or not (<Pattern>self.children[index]).match(
                    <object>items_of(value)[index], registers
                ):
                    return False
            return len(value) == len(self.children)
        if self.form == MAPPING:
            return self.match_items(value, registers)
        if self.form == STATIC:
            return value is registers[self.place] or self.key_of(value) == self.static_key
        if self.form == ARRAY:
            if isinstance(value, cnp.generic):
                value = cnp.PyArray_FROM_O(value)
            elif not cnp.PyArray_CheckExact(value):
                try:
                    value = as_input(value)
                except Error:
                    return False
            if not (
                cnp.PyArray_Check(value)
                and cnp.PyArray_TYPE(<cnp.ndarray>value) == self.type_number
                and has_shape(<cnp.ndarray>value, self.rank, self.shape)
            ):
                return False
        if self.form != NOTHING:
            registers[self.place] = value
        return True

    cdef bint match_items(self, object value, list registers) except -1:
        cdef Py_ssize_t index, position = 0
        cdef PyObject* key
        cdef PyObject* item
        if self.kind is not dict:
            if getattr(value, "default_factory", None) is not self.structure.factory:
                return False
            value = dict(value.items())
        if len(<dict>value) != len(self.keys):
            return False
        for index in range(len(self.keys)):
            if not (
                PyDict_Next(value, &position, &key, &item)
                and (<object>key is self.keys[index] or <object>key == self.keys[index])
                and (<Pattern>self.children[index]).match(<object>item, registers)
            ):
                return False
        return True

    cdef object build(self, tuple outputs, list registers):
        """A place under 0 is the complement of a position among the outputs."""
        cdef Py_ssize_t index
        cdef dict mapping
        if self.kind is None:
            return outputs[~self.place] if self.place < 0 else registers[self.place]
        if self.kind is dict:
            mapping = {}
            for index in range(len(self.keys)):
                item = (<Pattern>self.children[index]).build(outputs, registers)
                mapping[self.keys[index]] = item
            return mapping
        items = [(<Pattern>child).build(outputs, registers) for child in self.children]
        if self.kind is tuple or self.kind is list:
            return items if self.kind is list else tuple(items)
        return None if self.form == NOTHING else self.structure.assemble(items)


@cython.final
cdef class CompiledTrace:
    """All that a trace leaves behind. It keeps no state, so threads can share it.

    Args:
        executable: It takes the first registers as its inputs.
        registers: What they hold before a call's arguments are put in.
        targets: The register for each leaf of the arguments.
        steps: The arithmetic on Python numbers, as (function, operands, result) in registers.
            A step without a function demands that its result equal its operand.
        structure: That of the results.
        sources: The place of each leaf of the results.
    """

    cdef Executable executable
    cdef list registers
    cdef readonly list targets
    cdef tuple steps
    cdef Pattern results

    def __init__(
        self, Executable executable not None, registers, targets, steps, structure, sources
    ):
        self.executable, self.registers, self.targets = executable, registers, targets
        self.steps, self.results = tuple(steps), Pattern(structure, iter(sources))

    cdef bint compute_numbers(self, list registers) except -1:
        """False if a number differs from the value on which the trace depends."""
        cdef tuple step, operands
        cdef Py_ssize_t result
        for step in self.steps:
            function, operands, result = step
            first = registers[<Py_ssize_t>operands[0]]
            if function is None:
                if not is_same(items_of(registers)[result], first):
                    return False
            elif len(operands) == 1:
                registers[result] = function(first)
            else:
                registers[result] = function(first, registers[<Py_ssize_t>operands[1]])
        return True

    cdef object run(self, list registers):
        return self.results.build(self.executable.call_with(items_of(registers)), registers)

    def __call__(self, leaves=()):
        """The results for the very arguments that were traced."""
        cdef list registers = self.registers[:]
        for target, leaf in zip(self.targets, leaves, strict=True):
            registers[target] = leaf
        self.compute_numbers(registers)
        return self.run(registers)


@cython.final
cdef class Specialization:
    """A compiled trace, the arguments that it is for, and a watch on what else it read."""

    cdef CompiledTrace compiled
    cdef Pattern args, kwargs
    cdef Watch watch
    cdef Py_ssize_t generation

    def __init__(self, CompiledTrace compiled not None, structure, leaves, Watch watch not None):
        cdef Pattern both = Pattern(structure, iter(compiled.targets), iter(leaves))
        self.compiled, self.watch, self.generation = compiled, watch, generation
        self.args, self.kwargs = both.children

    cpdef list bind(self, tuple args, dict kwargs):
        """The registers for a call, or None if it needs another trace."""
        cdef list registers = self.compiled.registers[:]
        if (
            self.args.match(args, registers)
            and self.kwargs.match_items(kwargs, registers)
            and self.compiled.compute_numbers(registers)
        ):
            return registers
        return None

    cpdef bint is_current(self) except -1:
        """Whether the commands and all that the function closes over are as they were."""
        return self.generation == generation and self.watch.unchanged()

    def run(self, list registers not None):
        return self.compiled.run(registers)


cdef class Caller:
    """Takes the calls that repeat a recent one.

    A subclass gives `_call_in_general(args, kwargs)` for the others, and `_forget()`.
    """

    cdef tuple recent

    def __cinit__(self):
        self.recent = ()

    def __call__(self, *args, **kwargs):
        cdef Specialization known
        cdef list registers
        if not is_tracing():
            for known in self.recent:
                registers = known.bind(args, kwargs)
                if registers is not None:
                    if known.is_current():
                        return known.compiled.run(registers)
                    self._forget()
                    break
        return self._call_in_general(args, kwargs)

    def _remember(self, Specialization known not None):
        self.recent = (known, *self.recent[: MOST_RECENT - 1])

    def _forget(self):
        self.recent = ()
