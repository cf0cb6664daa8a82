"""Builds typed settings from plain data, refusing what does not fit. Nothing is interpolated."""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import is_dataclass
from difflib import get_close_matches
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from envs.errors import ConfigError

Auto = Literal["auto"]  # the hardware or the env decides

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def build[T](target: Callable[..., T], data: Any, path: str = "", *leading: Any) -> T:
    """Call a dataclass or class with `leading`, then with `data` as its keyword-only arguments.

    Errors name their key in full, starting with `path`.
    """
    arguments = keywords(target, data, path)
    try:
        return target(*leading, **arguments)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}" if path else str(error)) from None


def keywords(target: Callable[..., Any], data: Any, path: str) -> dict[str, Any]:
    """`data` checked against, and converted to, the keyword-only parameters of `target`."""
    if not isinstance(data, Mapping):
        raise ConfigError(f"{path or 'the config'} must be a mapping, not {data!r}")
    prefix = f"{path}." if path else ""
    parameters = inspect.signature(target).parameters.values()
    known = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
    check_keys(known, data, prefix)
    hints = get_type_hints(target if is_dataclass(target) else target.__init__)
    return {key: _convert(hints.get(key, Any), value, prefix + key) for key, value in data.items()}


def loose_keywords(
    target: Callable[..., Any], data: Mapping[str, Any], path: str, skip: int = 0
) -> dict[str, Any]:
    """`keywords` for other people's code, whose hints may be anything: only names are checked.

    The caller supplies the first `skip` parameters.
    """
    parameters = [
        p
        for place, p in enumerate(inspect.signature(target).parameters.values())
        if place >= skip or p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD)
    ]
    known = {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    check_keys(known, data.keys() & known if takes_any else data, f"{path}.")
    counts = {
        k for k, p in known.items() if type(p.default) is int and p.annotation in (int, "int")
    }
    return {
        key: int(x) if key in counts and isinstance(x, float) and x.is_integer() else deepcopy(x)
        for key, x in data.items()
    }


def check_keys(known: Mapping[str, inspect.Parameter], given: Collection[str], prefix: str) -> None:
    """Refuse keys that no parameter has, and parameters without a default that no key sets."""
    for key in given:
        if key not in known:
            close = get_close_matches(str(key), known, 1)
            hint = (
                f"Did you mean {prefix}{close[0]}?"
                if close
                else f"Known: {', '.join(known) or 'none'}."
            )
            raise ConfigError(f"unknown key {prefix + str(key)!r:.100}. {hint}")
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in given:
            raise ConfigError(f"{prefix}{name} must be set")


def _convert(hint: Any, value: Any, path: str) -> Any:
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    for option in options:
        origin, number = get_origin(option), type(value) in (int, float)
        if option is Any or option is type(value) or (origin is dict and isinstance(value, dict)):
            return value
        if origin is Literal and value in get_args(option):
            return value
        if number and (option in (float, str) or (option is int and value % 1 == 0)):
            return option(value)
        if origin is list and isinstance(value, list):
            return [_convert(get_args(option)[0], x, f"{path}[{i}]") for i, x in enumerate(value)]
        if isinstance(option, type) and is_dataclass(option) and isinstance(value, Mapping):
            return build(option, value, path)
    raise ConfigError(f"{path} must be {' or '.join(map(_describe, options))}, not {value!r}")


def _describe(option: Any) -> str:
    if option is type(None):
        return "null"
    if get_origin(option) is Literal:
        return " or ".join(get_args(option))
    return "a list" if get_origin(option) is list else _NAMES.get(option, "a mapping")
