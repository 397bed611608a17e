"""`validate` and its result. Compiled, since graph builders call it for every node."""

cimport cython

from .catalog import DEFAULT, get_command
from .masks import MAX_SLOTS, bits, checked_mask
from .reasons import explain

cdef dict found = DEFAULT.found
cdef object first_too_wide = 1 << MAX_SLOTS


@cython.final
@cython.freelist(4)
cdef class Verdict:
    """Whether a command accepts a pair of masks. Truthy when it does."""

    cdef readonly object command, inputs, outputs, arity
    cdef readonly bint valid

    def __bool__(self):
        return self.valid

    @property
    def ignored(self):
        """The input bits past the last slot."""
        arity = self.arity
        if arity is None:
            arity = self.command.validator.arity_of(self.inputs, self.outputs)
        count = self.command.inputs.count(arity)
        return tuple(bits(self.inputs >> count << count))

    @property
    def reason(self):
        """The slots at fault and a valid pair nearby, or "valid"."""
        if self.valid:
            return "valid"
        return explain(self.command.validator, self.inputs, self.outputs, self.arity)

    def __repr__(self):
        return f"<Verdict {self.command.name}: {self.reason}>"

    def __reduce__(self):
        return _validate_again, (self.command, self.inputs, self.outputs, self.arity)


def _validate_again(command, inputs, outputs, arity):
    return validate(command, inputs, outputs, arity=arity if command.variadic else None)


cdef inline object as_mask(value, command, str side):
    if type(value) is int and 0 <= value < first_too_wide:
        return value
    return checked_mask(value, f"{command.name}: {side}")


def validate(command, inputs, outputs, *, arity=None):
    """Hold a pair of masks against a command's rule. `arity` also demands that operand count."""
    known = found.get(command) if type(command) is str else None
    cdef Verdict verdict = Verdict.__new__(Verdict)
    verdict.command = record = get_command(command) if known is None else known
    verdict.inputs = as_mask(inputs, record, "inputs")
    verdict.outputs = as_mask(outputs, record, "outputs")
    verdict.arity = None if arity is None else record.checked_arity(arity)
    verdict.valid = record.validator.accepts(verdict.inputs, verdict.outputs, verdict.arity)
    return verdict
