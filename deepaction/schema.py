"""Checked dataclasses from the plain data of recipes and model headers."""

import dataclasses
import types
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from deepaction.errors import InputError

T = TypeVar("T")
FORMER_KEY = "former key"  # in a field's metadata: its name in the files of earlier versions


def build(kind: type[T], data: Any, where: str = "the recipe") -> T:
    """An instance of the dataclass `kind` from `data`, as read from JSON or TOML.

    Raises InputError for a missing, unknown or mistyped entry. `where` names the data's source in its message.
    """
    return _convert(kind, data, where)


def _convert(kind: Any, value: Any, where: str) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _dataclass(kind, value, where)
    if origin is types.UnionType:  # only `X | None` is used
        return None if value is None else _convert(parts[0], value, where)
    if origin is dict and isinstance(value, dict):
        return {key: _convert(parts[1], item, f"{where}, {key}") for key, item in value.items()}
    if origin is tuple and isinstance(value, list | tuple):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        if len(kinds) == len(value):
            return tuple(_convert(k, v, f"{where} {n}") for n, (k, v) in enumerate(zip(kinds, value, strict=True), 1))
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is kind or (origin is Literal and value in parts):
        return value
    if origin is Literal:
        expected = " or ".join(map(repr, parts))
    elif origin is tuple:
        expected = "a list" if parts[-1] is ... else f"a list of {len(parts)}"
    else:
        expected = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}.get(kind, "a table")
    raise InputError(f"In {where}: expected {expected}, got {value!r}.")


def _dataclass(kind: Any, table: dict[str, Any], where: str) -> Any:
    hints = get_type_hints(kind)
    renamed = {field.metadata.get(FORMER_KEY): field.name for field in dataclasses.fields(kind)}
    table = {renamed.get(key, key): value for key, value in table.items()}
    for key in table.keys() - hints.keys():
        raise InputError(f"In {where}: unknown entry {key!r}. Known are {', '.join(hints)}.")
    for field in dataclasses.fields(kind):
        if field.name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"In {where}: the entry {field.name!r} is missing.")
    return kind(**{key: _convert(hints[key], value, f"{where}, {key}") for key, value in table.items()})
