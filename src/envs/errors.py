"""Failures that the user can mend. Commands print their message without a traceback."""

from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """The message names the cause."""


class ConfigError(UserError, ValueError):
    """A setting is unknown, out of range, unused or at odds with another."""


class EnvError(UserError, ValueError):
    """An env, or its caller, broke the `VecEnv` contract."""


def require(condition: object, message: str) -> None:
    """Raise a `ConfigError` with `message` unless `condition` holds."""
    if not condition:
        raise ConfigError(message)


def require_within(low: float, high: float, **values: float | None) -> None:
    """Refuse each named value that is set and lies outside `low..high`. NaN always does."""
    bounds = f"at least {low:,}" if high == float("inf") else f"from {low:,} to {high:,}"
    for name, value in values.items():
        allowed = value is None or (low <= value <= high and abs(value) != float("inf"))
        require(allowed, f"{name} must be {bounds}, not {value}")


def require_positive(**values: float | None) -> None:
    """Refuse each named value that is set and is not a finite number above 0."""
    for name, value in values.items():
        allowed = value is None or 0 < value < float("inf")
        require(allowed, f"{name} must be above 0, not {value}")


def require_among(options: Iterable[str], **values: str | None) -> None:
    """Refuse each named value that is set and is not one of `options`."""
    options = list(options)
    for name, value in values.items():
        allowed = value is None or value in options
        require(allowed, f"{name} must be one of {', '.join(options)}, not {value!r}")


def as_number(value: Any, name: str) -> float:
    """A reward, or another figure, that an env gave."""
    try:
        return float(value)
    except (TypeError, ValueError):
        raise EnvError(f"{name!r} must be one number, not {value!r:.100}") from None
