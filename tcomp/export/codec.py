"""The compiler's frozen data as JSON, and back. Only the data classes of the modules below can be made."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from tcomp.export import model
from tcomp.ir import algebra, instructions, levels, machine, nest, values

_CLASSES = {
    name: found
    for module in (algebra, instructions, levels, machine, model, nest, values)
    for name, found in vars(module).items()
    if isinstance(found, type) and found.__module__ == module.__name__
}


def encode(data: Any) -> Any:
    """A JSON object has one key, which names a type. Fields that have their default are left out."""
    name = type(data).__name__
    if is_dataclass(data):
        pairs = ((field, getattr(data, field.name)) for field in fields(data) if field.compare)
        return {name: {field.name: encode(value) for field, value in pairs if value != field.default}}
    if isinstance(data, Enum):
        return {name: {"value": data.value}}
    if isinstance(data, tuple):
        named = getattr(data, "_fields", None)
        return {name: dict(zip(named, map(encode, data), strict=True))} if named else list(map(encode, data))
    if isinstance(data, Mapping):
        return {"dict": {key: encode(value) for key, value in data.items()}}
    if isinstance(data, complex) or (isinstance(data, float) and not math.isfinite(data)):
        return {name: repr(data)}
    return data


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(decode, data))
    if not isinstance(data, dict):
        return data
    ((name, content),) = data.items()
    if name in ("complex", "float"):
        return complex(content) if name == "complex" else float(content)
    return (dict if name == "dict" else _CLASSES[name])(**{key: decode(value) for key, value in content.items()})
