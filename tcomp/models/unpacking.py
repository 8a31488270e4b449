"""Models unpack into their parts, as TensorLy's do."""

from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar


class Unpacking:
    """A sequence of the fields that `_PARTS` names, for which `isinstance(model, tuple)` is true.

    TensorLy starts only from a tuple or from a class of its own. But a real tuple cannot be weakly referenced, is taken
    apart by `%`, and cannot be made from an old pickle of protocol 0 or 1. So a model only reports a tuple's class.
    """

    _PARTS: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._PARTS)

    def __getitem__(self, place: Any) -> Any:
        return tuple(self)[place]

    def __len__(self) -> int:
        return len(self._PARTS)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _with_tuple(type(self))  # type: ignore[arg-type]

    # By default these two would go by `__class__`.
    def __dir__(self) -> set[str]:
        return {*dir(type(self)), *vars(self)}

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self.__getstate__()


@cache
def _with_tuple(kind: Any) -> type:
    """Return a subclass of `kind` and of tuple. Calling it, as `dataclasses.replace` does, makes a plain `kind`."""
    members = {"__new__": lambda _, *parts, **fields: kind(*parts, **fields), "__module__": kind.__module__}
    return type(kind.__name__, (kind, tuple), members)
