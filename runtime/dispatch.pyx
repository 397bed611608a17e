"""`execute` and the commands' functions: they look a call's kind up, or ask the general path."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_GetItem
from cpython.object cimport Py_SIZE, PyTypeObject
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from .prepared cimport Prepared
from .runners cimport items_of, tuple_of
from .signatures cimport (
    ABSENT, REAL_NUMBER, SECTION, SPEC, WHOLE_NUMBER, Signature, are_alike_and_tagged, begin,
    hash_of, put, put_array, put_common_shape, put_value,
)
from .vectorcall cimport PyVectorcall_Call, PyVectorcall_NARGS, enable_vectorcall

from ..registry.catalog import change_listeners, get_command
from ..registry.errors import ArgumentError, Error, OutOfMemoryError
from ..registry.specs import TensorSpec
from . import prepare as general
from .functions import describe_function, narrowest_outputs

cnp.import_array()

cdef enum:
    MOST_KINDS = 1024
    MOST_DISPATCHERS = 1024

cdef dict dispatchers = {}
cdef Py_ssize_t generation = 0
cdef object spec_type = TensorSpec
cdef dict NO_PARAMS = {}


@cython.final
cdef class Dispatcher:
    """Runs one command, and remembers what the general path decided for each kind of call."""

    cdef object command
    cdef Py_ssize_t input_limit
    cdef dict kinds
    cdef Prepared latest

    def __cinit__(self, command):
        self.command, self.kinds = command, {}
        self.input_limit = -1 if command.inputs.groups else command.inputs.count()

    cdef object call(
        self, PyObject** inputs, Py_ssize_t count, outputs, backend, dict params, bint as_function
    ):
        """`outputs` is None, a mask, or a tuple. `as_function` unpacks the results."""
        cdef Prepared prepared
        cdef PyObject** given
        if 0 <= self.input_limit < count:
            count = self.input_limit
        try:
            prepared = self.latest
            if not (
                outputs is None and backend is None and not params
                and repeats(prepared, inputs, count)
            ):
                prepared = self.prepared_for(inputs, count, outputs, backend, params, False)
            if prepared is None:
                operands = tuple_of(inputs, count)
                hook = general.find_hook(operands, outputs, backend)
                if hook is not None:
                    results = tuple(hook(self.command, operands, outputs, dict(params)))
                    return unpack(results) if as_function else results
                operands, outputs = general.as_operands(self.command, operands, outputs)
                inputs = items_of(operands)
                prepared = self.prepared_for(inputs, count, outputs, backend, params, True)
            given = items_of(outputs) if type(outputs) is tuple else NULL
            if as_function and prepared.output_count == 1:
                return prepared.run_for_one(inputs, given)
            results = prepared.run(inputs, given)
            return unpack(results) if as_function else results
        except Error as error:
            raise self.command.blame(error)
        except MemoryError as error:
            raise self.command.blame(OutOfMemoryError(str(error) or "out of memory")) from None

    cdef inline Prepared prepared_for(
        self, PyObject** inputs, Py_ssize_t count, outputs, backend, dict params, bint converted
    ):
        """None if an operand is not yet an array."""
        cdef Signature signature
        cdef Py_ssize_t without_shape
        cdef Prepared prepared = self.latest
        if not describe(&signature, inputs, count, outputs, backend, params, converted):
            return None
        without_shape = signature.length
        put_common_shape(&signature)
        if prepared is None or not matches(prepared, &signature, without_shape):
            prepared = self.find(&signature, without_shape)
            if prepared is None:
                prepared = general.prepare(
                    self.command, tuple_of(inputs, count), outputs, backend, params,
                    signature.one_shape,
                )
                self.remember(prepared, &signature, without_shape)
        return prepared

    cdef Prepared find(self, Signature* signature, Py_ssize_t without_shape):
        cdef PyObject* found = NULL
        if signature.one_shape:
            found = PyDict_GetItem(self.kinds, hash_of(signature, without_shape))
        if not found:
            found = PyDict_GetItem(self.kinds, hash_of(signature, signature.length))
        if not found or not matches(<Prepared>found, signature, without_shape):
            return None
        self.latest = <Prepared>found
        return <Prepared>found

    cdef remember(self, Prepared prepared, Signature* signature, Py_ssize_t without_shape):
        cdef Py_ssize_t length = without_shape if prepared.shape_free else signature.length
        if not signature.complete:
            return
        if len(self.kinds) >= MOST_KINDS:
            self.kinds.clear()
        prepared.signature = PyBytes_FromStringAndSize(<char*>signature.words, 8 * length)
        self.kinds[hash_of(signature, length)] = self.latest = prepared


cdef inline bint matches(Prepared prepared, Signature* signature, Py_ssize_t without_shape):
    cdef Py_ssize_t index, length = without_shape if prepared.shape_free else signature.length
    cdef int64_t* words = <int64_t*>PyBytes_AS_STRING(prepared.signature)
    if not signature.complete or PyBytes_GET_SIZE(prepared.signature) != 8 * length:
        return False
    for index in range(length):
        if words[index] != signature.words[index]:
            return False
    return True


cdef inline bint repeats(Prepared prepared, PyObject** inputs, Py_ssize_t count):
    """`matches` for the commonest call, arrays of one shape, without writing its signature."""
    return (
        prepared is not None and prepared.shape_free
        and PyBytes_GET_SIZE(prepared.signature) == 8 * count
        and are_alike_and_tagged(inputs, count, <int64_t*>PyBytes_AS_STRING(prepared.signature))
    )


cdef inline bint is_array(object value, bint converted) noexcept:
    return cnp.PyArray_CheckExact(value) or (converted and cnp.PyArray_Check(value))


cdef inline bint describe(
    Signature* signature, PyObject** inputs, Py_ssize_t count, outputs, backend, dict params,
    bint converted,
) except -1:
    """Write the call's signature. False if an operand has to be converted first."""
    cdef Py_ssize_t index
    begin(signature)
    for index in range(count):
        if is_array(<object>inputs[index], converted):
            put_array(signature, <cnp.ndarray>inputs[index])
            continue
        value = <object>inputs[index]
        if value is None:
            put(signature, ABSENT)
        elif type(value) is float or type(value) is int:
            put(signature, REAL_NUMBER if type(value) is float else WHOLE_NUMBER)
        elif type(value) is spec_type:
            signature.one_shape = False
            put(signature, SPEC)
            put_value(signature, (value.shape, value.dtype, value.format, value.weak))
        else:
            return False
    if outputs is None and backend is None and not params:
        return True
    put(signature, SECTION)
    if type(outputs) is tuple:
        put(signature, SECTION)
        for value in <tuple>outputs:
            if value is None:
                put(signature, ABSENT)
            elif is_array(value, converted):
                put_array(signature, <cnp.ndarray>value)
            else:
                return False
        put(signature, SECTION)
    else:
        put_value(signature, outputs)
    put_value(signature, backend)
    for name, value in params.items():
        put_value(signature, name)
        put_value(signature, value)
    return True


cdef Dispatcher dispatcher_for(command):
    try:
        return <Dispatcher>dispatchers[command]
    except (KeyError, TypeError):
        pass
    record = get_command(command)
    if len(dispatchers) >= MOST_DISPATCHERS:
        dispatchers.clear()
    dispatcher = dispatchers[command] = dispatchers.setdefault(record, Dispatcher(record))
    return dispatcher


def _forget_decisions():
    global generation
    generation += 1
    dispatchers.clear()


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
        self.switch = command.output_switch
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
        if 0 <= self.input_limit < count:
            operands = self.input_limit
            if count > operands + len(self.param_names):
                self.refuse(
                    f"it takes ({', '.join(self.slot_names + self.param_names)}), "
                    f"but got {count} arguments"
                )
            for index in range(operands, count):
                params[self.param_names[index - operands]] = <object>arguments[index]
        inputs = list(tuple_of(arguments, operands))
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
    if 0 <= self.input_limit < count:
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
