"""Every refusal is an `Error`, and also the built-in error that fits it."""


class Error(Exception):
    """The base of all that nnc raises."""


class UnknownCommandError(Error, KeyError):
    """No command has this name."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes


class RegistrationError(Error, ValueError):
    """A declaration is malformed, or its name is taken."""


class MaskError(Error, ValueError):
    """A mask is malformed, or the command does not accept it."""


class ShapeError(Error, ValueError):
    """Shapes or format tags do not fit together."""


class DTypeError(Error, TypeError):
    """A value is no tensor, or has an element type that the command does not take."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument or parameter is unknown, missing, surplus or of the wrong kind."""


class TensorError(Error, ValueError):
    """A tensor cannot be used: it is read-only, overlaps, lacks values or holds bad ones."""


class IndexRangeError(Error, IndexError):
    """An index lies outside its tensor."""


class NumberRangeError(Error, OverflowError):
    """A number does not fit the element type that it must take."""


class GradientError(Error, ValueError):
    """No command provides the gradient that was asked for."""


class BackendError(Error, LookupError):
    """No backend can run the call."""


class LimitError(Error, ValueError):
    """The input is past one of nnc's stated limits."""


class OutOfMemoryError(MemoryError, Error):
    """A result does not fit in memory."""


class GraphError(Error, ValueError):
    """A graph or a call of its program is malformed."""


class FormatError(Error, ValueError):
    """A file or text is malformed, or means something that nnc cannot do exactly."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional dependency that is not installed."""
