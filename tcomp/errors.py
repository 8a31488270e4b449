"""Every error that tcomp raises on purpose, and its warnings.

Each error also derives from the matching built-in exception.
"""


class TcompError(Exception):
    """The base of all of tcomp's errors."""


class ParseError(TcompError, SyntaxError, ValueError):
    """The source text or the einsum subscripts are not a valid program."""


class OperandError(TcompError, ValueError):
    """An operand is missing, or holds something that the operation cannot take."""


class OperandTypeError(TcompError, TypeError):
    """An operand or argument is of the wrong kind or number type."""


class ShapeError(TcompError, ValueError):
    """The orders or axis lengths of tensors disagree."""


class CoordinateError(TcompError, IndexError, ValueError):
    """A coordinate or a subscript lies outside the tensor."""


class OptionError(TcompError, ValueError):
    """An option has a value that it cannot take."""


class PlanError(TcompError, ValueError):
    """A plan does not fit the program that it was given for."""


class LimitError(TcompError, ValueError):
    """The input exceeds one of the documented limits."""


class MemoryLimitError(TcompError, MemoryError):
    """The job needs more memory than `memory_limit` or the machine allows."""


class UnsupportedError(TcompError, NotImplementedError):
    """The request is meaningful, but this release cannot run it."""


class MissingPackageError(ModuleNotFoundError, UnsupportedError):
    """An optional package is needed, but cannot be imported."""


class DeviceError(TcompError, RuntimeError):
    """The GPU cannot be used: CuPy, the CUDA driver or the device is missing, or CUDA reports a failure."""


class FileFormatError(TcompError, ValueError):
    """A file's content is not what its format requires."""


class FileAccessError(TcompError, OSError):
    """A file cannot be opened, read or written."""


class ProcessError(TcompError, RuntimeError):
    """Another process of an MPI job raised an exception that is not tcomp's, or the processes are out of step."""


class ConvergenceWarning(UserWarning):
    """A decomposition ran out of iterations, or ended with components that cancel each other."""


class AccuracyWarning(RuntimeWarning):
    """A result has lost more than half its digits to a rewrite, and computing it as written would cost too much."""


class PerformanceWarning(RuntimeWarning):
    """A result is being computed again as written, which is far slower than the plan."""
