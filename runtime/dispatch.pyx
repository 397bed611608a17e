"""`execute` and the commands' functions: they look a call's kind up, or ask the general path."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_GetItem
from cpython.object cimport Py_SIZE, PyTypeObject
from cpython.ref cimport PyObject
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uintptr_t

from .prepared cimport Prepared
from .runners cimport items_of, tuple_of
from .scalars cimport range_class
from .signatures cimport (
    ABSENT, REAL_NUMBER, SECTION, SPEC, WHOLE_NUMBER, Signature, are_alike_and_tagged, begin,
    hash_of, put, put_array, put_common_shape, put_pattern, put_value,
)
from .vectorcall cimport PyVectorcall_Call, PyVectorcall_NARGS, enable_vectorcall

from numbers import Integral

from ..registry.cache import BoundedCache
from ..registry.catalog import change_listeners, get_command
from ..registry.errors import ArgumentError, Error, OutOfMemoryError
from ..registry.hooks import OPERAND_HOOKS
from ..registry.signatures import describe_function, narrowest_outputs
from ..registry.specs import TensorSpec
from . import operands as conversions
from .prepare import prepare
from .runners import OutdatedError

cnp.import_array()

cdef enum:
    MOST_KINDS = 8192
    MOST_DISPATCHERS = 1024
    WORDS_PER_KIND = 32  # a call with more weighs as several in the cache

cdef enum Detail:
    # What a signature says of Python numbers and float parameters. The less it says, the more
    # calls share a kind.
    TYPES   # only whether each is an int or a float
    RANGES  # also which narrow float types would turn an operand into inf or 0
    VALUES  # the numbers themselves

cdef object dispatchers = BoundedCache(MOST_DISPATCHERS)
cdef Py_ssize_t generation = 0
cdef object spec_type = TensorSpec
cdef dict NO_PARAMS = {}
cdef object REFUSED = object()
cdef object decided = BoundedCache(MOST_KINDS)

kinds = decided
"""What was decided about each kind of call, for all commands together."""


cdef struct Arguments:
    PyObject** inputs   # the slots, then a value for each of the command's number parameters
    Py_ssize_t count    # of the slots
    PyObject* outputs   # None, a mask, or a tuple
    PyObject* backend
    PyObject* params


@cython.final
cdef class Kind:
    """What the general path decided for one command's calls that have this signature."""

    cdef Dispatcher dispatcher
    cdef bytes signature
    cdef bint without_sizes
    cdef Prepared prepared

    cdef inline bint matches(self, Signature* signature, Py_ssize_t without_sizes):
        cdef Py_ssize_t index, length = without_sizes if self.without_sizes else signature.length
        cdef int64_t* words = <int64_t*>PyBytes_AS_STRING(self.signature)
        if not signature.complete or PyBytes_GET_SIZE(self.signature) != 8 * length:
            return False
        for index in range(length):
            if words[index] != signature.words[index]:
                return False
        return True

    cdef inline bint repeats(self, PyObject** inputs, Py_ssize_t count):
        """`matches` for the commonest call, arrays of one shape, without writing its signature."""
        return (
            self.without_sizes and PyBytes_GET_SIZE(self.signature) == 8 * count
            and are_alike_and_tagged(inputs, count, <int64_t*>PyBytes_AS_STRING(self.signature))
        )


@cython.final
cdef class NumberParam:
    """Checks the value of a parameter that is no part of a call's kind."""

    cdef object name, param, default
    cdef bint is_float
    cdef double at_least, below

    def __cinit__(self, command, name):
        self.name, self.param = name, command.params[name]
        self.default, self.is_float = self.param.default, self.param.type is float
        self.at_least = -INFINITY if self.param.at_least is None else self.param.at_least
        self.below = INFINITY if self.param.below is None else self.param.below

    cdef object value_in(self, dict params):
        """A float, an int or None. Anything else is left to a hook or to the general path."""
        value = params.get(self.name, self.default)
        if type(value) is int and self.is_float and value.bit_length() < 64:
            value = float(value)
        if type(value) is float and self.at_least <= <double>value < self.below:
            return value
        try:
            return self.param.convert(value)
        except (TypeError, ValueError, OverflowError):
            return value if any([hasattr(type(value), mark) for mark in OPERAND_HOOKS]) else REFUSED


@cython.final
cdef class Dispatcher:
    """Runs one command, and remembers what the general path decided for each kind of call."""

    cdef object command
    cdef Py_ssize_t input_limit
    cdef dict number_params
    cdef Kind latest
    cdef uintptr_t edition  # a part of each key, so that a new one leaves the earlier kinds behind

    def __cinit__(self, command):
        self.command = command
        self.input_limit = -1 if command.inputs.groups else command.inputs.count()
        self.number_params = {name: NumberParam(command, name) for name in command.number_params}

    cdef object call(
        self, PyObject** inputs, Py_ssize_t count, outputs, backend, dict params, bint as_function
    ):
        """`outputs` is None, a mask, or a tuple. `as_function` unpacks the results."""
        cdef Prepared prepared
        cdef PyObject** given = items_of(outputs) if type(outputs) is tuple else NULL
        cdef Arguments arguments
        if 0 <= self.input_limit < count:
            count = self.input_limit
        try:
            if (
                outputs is None and backend is None and not params and not self.number_params
                and self.latest is not None and self.latest.repeats(inputs, count)
            ):
                prepared = self.latest.prepared
            else:
                if self.number_params:
                    operands = tuple_of(inputs, count) + self.numbers_in(params)
                    inputs = items_of(operands)
                arguments = Arguments(
                    inputs, count, <PyObject*>outputs, <PyObject*>backend, <PyObject*>params
                )
                prepared = self.prepared_for(&arguments, False)
                if prepared is None:
                    results = self.convert_and_call(&arguments)
                    return unpack(results) if as_function else results
            if as_function and prepared.output_count == 1:
                return prepared.run_for_one(inputs, given)
            results = prepared.run(inputs, given)
            return unpack(results) if as_function else results
        except Error as error:
            raise self.command.blame(error)
        except MemoryError as error:
            raise self.command.blame(OutOfMemoryError(str(error) or "out of memory")) from None
        except OutdatedError:
            self.latest, self.edition = None, self.edition + 1
        return self.call(inputs, count, outputs, backend, params, as_function)

    cdef tuple numbers_in(self, dict params):
        """The value of each number parameter."""
        cdef NumberParam param
        return tuple([param.value_in(params) for param in self.number_params.values()])

    cdef tuple convert_and_call(self, Arguments* arguments):
        """A call with an operand that is no plain array: a list, a symbol, a PyTorch tensor."""
        cdef Prepared prepared
        cdef tuple numbers = tuple_of(arguments.inputs + arguments.count, len(self.number_params))
        given = <object>arguments.outputs
        operands = conversions.unwrapped(self.command, tuple_of(arguments.inputs, arguments.count))
        hook = conversions.find_hook(operands + numbers, given, <object>arguments.backend)
        if hook is not None:
            return tuple(hook(self.command, operands, given, dict(<dict>arguments.params)))
        operands, outputs = conversions.as_operands(self.command, operands, given)
        operands += numbers
        arguments.inputs, arguments.outputs = items_of(operands), <PyObject*>outputs
        prepared = self.prepared_for(arguments, True)
        if type(outputs) is not tuple:
            return prepared.run(arguments.inputs, NULL)
        try:
            results = prepared.run(arguments.inputs, items_of(outputs))
        except BaseException as error:
            # A refusal comes before anything is written.
            if not isinstance(error, (Error, OutdatedError)):
                conversions.report_writes(given)
            raise
        conversions.report_writes(given)
        owners = {id(outputs[index]): given[index] for index in range(len(given))}
        return tuple([owners[id(result)] if result is not None else None for result in results])

    cdef inline Prepared prepared_for(self, Arguments* arguments, bint converted):
        """What runs this call, or None if an operand is not yet an array.

        Most calls need one look-up, by TYPES, so that `x * 2.0` and `x * 3.0` are one kind. Only
        its answer can tell that the numbers matter. One that does not fit the type chosen for it,
        such as 1e6 beside float16, needs a kind that works in a wider type: RANGES. A runner that
        has the values built in serves no other values: VALUES.
        """
        cdef Prepared prepared = self.look_up(arguments, converted, TYPES, None)
        if prepared is None or (prepared.plain and not prepared.runner.by_value):
            return prepared
        if not prepared.runner.by_value and not prepared.numbers_fit(arguments.inputs):
            prepared = self.look_up(arguments, converted, RANGES, None)
        if prepared.runner.by_value:
            return self.look_up(arguments, converted, VALUES, None)
        return prepared

    cdef Prepared look_up(
        self, Arguments* arguments, bint converted, Detail detail, Prepared prepared
    ):
        """What is kept for the call's signature. If nothing is, keep `prepared` or a new one."""
        cdef Signature signature
        cdef Py_ssize_t without_sizes
        cdef Kind kind = self.latest
        if not self.describe(&signature, arguments, converted, detail):
            return None
        put_pattern(&signature)
        without_sizes = signature.length
        put_common_shape(&signature)
        if kind is None or not kind.matches(&signature, without_sizes):
            kind = self.find(&signature, without_sizes)
        if kind is not None:
            return kind.prepared
        if prepared is None:
            prepared = prepare(
                self.command, tuple_of(arguments.inputs, arguments.count),
                <object>arguments.outputs, <object>arguments.backend, <dict>arguments.params,
                one_shape=signature.one_shape, broadcasts=signature.broadcasts,
                widen=detail != TYPES,
            )
        self.remember(prepared, &signature, without_sizes)
        if detail == TYPES and prepared.runner.by_value and prepared.numbers_fit(arguments.inputs):
            # The look-up by VALUES comes next. Keep this there too, or it is prepared twice.
            self.look_up(arguments, converted, VALUES, prepared)
        return prepared

    cdef inline object key(self, Signature* signature, Py_ssize_t length):
        return hash_of(signature, length) ^ (<uintptr_t><PyObject*>self + self.edition)

    cdef Kind find(self, Signature* signature, Py_ssize_t without_sizes):
        cdef PyObject* found = NULL
        if signature.broadcasts:
            found = PyDict_GetItem(decided, self.key(signature, without_sizes))
        if not found:
            found = PyDict_GetItem(decided, self.key(signature, signature.length))
        if not found or (<Kind>found).dispatcher is not self:
            return None
        if not (<Kind>found).matches(signature, without_sizes):
            return None
        self.latest = <Kind>found
        return self.latest

    cdef remember(self, Prepared prepared, Signature* signature, Py_ssize_t without_sizes):
        cdef Kind kind = Kind()
        cdef Py_ssize_t length
        if not signature.complete:
            return
        kind.dispatcher, kind.prepared = self, prepared
        kind.without_sizes = prepared.shape_free or prepared.broadcasts
        length = without_sizes if kind.without_sizes else signature.length
        kind.signature = PyBytes_FromStringAndSize(<char*>signature.words, 8 * length)
        self.latest = kinds.keep(self.key(signature, length), kind, 1 + length // WORDS_PER_KIND)

    cdef inline bint describe(
        self, Signature* signature, Arguments* arguments, bint converted, Detail detail
    ) except -1:
        """Write the call's signature. False if an operand has to be converted first."""
        cdef Py_ssize_t index
        begin(signature)
        for index in range(arguments.count):
            if cnp.PyArray_CheckExact(<object>arguments.inputs[index]):
                put_array(signature, <cnp.ndarray>arguments.inputs[index])
            elif not put_operand(signature, <object>arguments.inputs[index], detail):
                return False
        outputs, backend = <object>arguments.outputs, <object>arguments.backend
        params = <dict>arguments.params
        if outputs is None and backend is None and not params and not self.number_params:
            return True
        put(signature, SECTION)
        if type(outputs) is tuple:
            put(signature, SECTION)
            for value in <tuple>outputs:
                if value is None:
                    put(signature, ABSENT)
                elif cnp.PyArray_CheckExact(value):
                    put_array(signature, <cnp.ndarray>value)
                else:
                    return False
            put(signature, SECTION)
        else:
            put_value(signature, outputs)
        put_value(signature, backend)
        for index in range(arguments.count, arguments.count + len(self.number_params)):
            value = <object>arguments.inputs[index]
            if type(value) is float and detail != VALUES:
                put(signature, REAL_NUMBER)
            elif type(value) is float or type(value) is int or value is None:
                put_value(signature, value)
            elif converted:
                signature.complete = False
            else:
                return False  # it may be a traced number
        for name, value in params.items():
            if name not in self.number_params:
                put_value(signature, name)
                put_value(signature, value)
        put(signature, detail)
        return True


cdef inline bint put_operand(Signature* signature, value, Detail detail) except -1:
    """Write an input that is no array. False if it has to be converted first."""
    if value is None:
        put(signature, ABSENT)
    elif type(value) is float or type(value) is int:
        put(signature, REAL_NUMBER if type(value) is float else WHOLE_NUMBER)
        if detail != TYPES:
            put(signature, SECTION)
            put_value(signature, value if detail == VALUES else range_class(value))
    elif type(value) is spec_type:
        signature.one_shape = signature.broadcasts = False
        put(signature, SPEC)
        put_value(signature, (value.shape, value.dtype, value.format, value.weak))
    else:
        return False
    return True


cdef Dispatcher dispatcher_for(command):
    cdef PyObject* found = PyDict_GetItem(dispatchers, command)
    if found:
        return <Dispatcher>found
    record = get_command(command)
    dispatcher = dispatchers.get(record) or dispatchers.keep(record, Dispatcher(record))
    return dispatchers.keep(command, dispatcher) if isinstance(command, str) else dispatcher


def _forget_decisions():
    global generation
    generation += 1
    dispatchers.clear()
    kinds.clear()


change_listeners.append(_forget_decisions)


def execute(command, inputs, outputs=None, *, backend=None, **params):
    """Run a command slot by slot, and return a tuple with an entry for each output slot.

    Args:
        command: A command or its name.
        inputs: An entry for each input slot: a tensor, a number, None for an absent slot, or a
            `TensorSpec` where the values are not read.
        outputs: A list of arrays to write into, with None for an absent slot; or a mask of the
            outputs to allocate. By default, the widest mask that is valid for these inputs.
        backend: A backend's name. By default, the preferred one that takes the dtypes.
        **params: The command's parameters.
    """
    cdef Dispatcher dispatcher = dispatcher_for(command)
    if not isinstance(inputs, (list, tuple)):
        dispatcher.command.resolve(inputs, outputs, params)  # refuses it
    # Another thread could change a list while the GIL is released.
    operands = tuple(inputs)
    if isinstance(outputs, (list, tuple)):
        outputs = tuple(outputs)
    return dispatcher.call(items_of(operands), len(operands), outputs, backend, params, False)


cdef class Function:
    """A forward command as a function of its inputs and parameters."""

    cdef void* vectorcall
    cdef dict __dict__
    cdef object key
    cdef Dispatcher dispatcher
    cdef Py_ssize_t generation, input_limit
    cdef tuple slot_names, param_names
    cdef object switch, narrowest
    cdef bint takes_list

    def __cinit__(self, command):
        self.vectorcall = <void*>call_function
        self.key = command
        self.generation = -1

    cdef load(self):
        """Follow the name to its present record, which `replace=True` may have changed."""
        self.dispatcher, self.generation = dispatcher_for(self.key), generation
        command = self.dispatcher.command
        vars(self).update(describe_function(command), nnc_command=self.key)
        self.input_limit = self.dispatcher.input_limit
        self.slot_names = () if command.inputs.groups else command.inputs.names()
        self.param_names = tuple(command.params)
        self.switch, self.takes_list = command.output_switch, command.takes_list
        self.narrowest = narrowest_outputs(command) if self.switch else None

    def __call__(self, *arguments, **keywords):
        return PyVectorcall_Call(self, arguments, keywords)

    def __get__(self, instance, owner):
        return self  # with this, help() shows a routine and its signature

    def __reduce__(self):
        return function, (self.key,)

    def __repr__(self):
        return f"<nnc function {self.__name__}>"

    cdef object refuse(self, str message):
        raise self.dispatcher.command.blame(ArgumentError(message))

    cdef object call_with_keywords(self, PyObject** arguments, Py_ssize_t count, tuple names):
        cdef Py_ssize_t index, slot, operands = count
        cdef dict params = {}
        cdef list inputs
        outputs, out, backend = self.narrowest, None, None
        cdef bint is_listed = self.takes_list and is_one_list(tuple_of(arguments, count))
        if is_listed or 0 <= self.input_limit < count:
            operands = 1 if is_listed else self.input_limit
            if count > operands + len(self.param_names):
                self.refuse(
                    f"it takes ({', '.join(self.slot_names + self.param_names)}), "
                    f"but got {count} arguments"
                )
            for index in range(operands, count):
                params[self.param_names[index - operands]] = <object>arguments[index]
        inputs = list(<object>arguments[0] if is_listed else tuple_of(arguments, operands))
        for index in range(len(names)):
            name, value = names[index], <object>arguments[count + index]
            if name == "out":
                out = value
            elif name == "backend":
                backend = value
            elif name == self.switch:
                outputs = None if value else self.narrowest
            elif name in params or name in self.slot_names[:operands]:
                self.refuse(f"it got two values for {name}")
            elif name in self.slot_names:
                slot = self.slot_names.index(name)
                inputs += [None] * (slot + 1 - len(inputs))
                inputs[slot] = value
            else:
                params[name] = value
        if out is not None:
            outputs = as_outputs(out)
        return self.dispatcher.call(items_of(inputs), len(inputs), outputs, backend, params, True)


cdef bint is_one_list(tuple arguments) except -1:
    """Whether a list comes first, and only parameters, which are integers or None, follow it."""
    return (
        len(arguments) > 0 and isinstance(arguments[0], (list, tuple))
        and all([value is None or isinstance(value, Integral) for value in arguments[1:]])
    )


cdef inline tuple as_outputs(out):
    return tuple(out) if isinstance(out, (list, tuple)) else (out,)


cdef inline object unpack(tuple results):
    """One result stands alone; several come as a tuple, without the absent ones."""
    present = tuple([result for result in results if result is not None])
    return present if len(present) > 1 else present[0] if present else None


cdef object call_function(Function self, PyObject** arguments, size_t flagged, PyObject* names):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged)
    cdef Dispatcher dispatcher
    if self.generation != generation:
        self.load()
    dispatcher, outputs = self.dispatcher, self.narrowest
    if self.takes_list or 0 <= self.input_limit < count:
        return self.call_with_keywords(arguments, count, <tuple>names if names else ())
    if names and Py_SIZE(<object>names):
        if Py_SIZE(<object>names) > 1 or (<tuple>names)[0] != "out":
            return self.call_with_keywords(arguments, count, <tuple>names)
        if <object>arguments[count] is not None:
            outputs = as_outputs(<object>arguments[count])
    return dispatcher.call(arguments, count, outputs, None, NO_PARAMS, True)


def function(command):
    """The function of a forward command: `function("ewdiv")` does what `nnc.ewdiv` does."""
    cdef Function made = Function(command)
    made.load()
    return made


cdef Py_ssize_t vectorcall_offset():
    cdef Function sample = Function(None)
    return <char*>&sample.vectorcall - <char*><PyObject*>sample


enable_vectorcall(<PyTypeObject*>Function, vectorcall_offset())
