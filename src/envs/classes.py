"""Finds the classes that settings name. Only a subclass of what is expected is ever called."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from envs.errors import ConfigError, EnvError, UserError, require

_OUR_FOLDER = Path(__file__).parent


def find_class(name: str, setting: str, expected: str, fits: Callable[[type], bool]) -> Any:
    """The class `module:Class` or `module.Class`, if it `fits`."""
    require(
        re.fullmatch(r"\w+(\.\w+)*[.:]\w+(\.\w+)*", name),
        f"{setting} must look like module:Class, not {name!r}",
    )
    try:
        found = resolve_name(name)
    except Exception as error:
        script = ". It was defined in a script: move it to a module" * name.startswith("__main__")
        raise ConfigError(f"{setting}: cannot import {name}{script}\n{describe(error)}") from error
    require(isinstance(found, type) and fits(found), f"{setting}: {name} is not {expected}")
    return found


def name_of(source: Callable[..., Any]) -> str | None:
    """What `find_class` would need, or None for a function or a class that has no such name."""
    if isinstance(source, type) and "<" not in source.__qualname__:
        return f"{source.__module__}:{source.__qualname__}"
    return None


def refuse_code_from(run: Path, saved: Any) -> None:
    """Refuse saved settings in which any text would import a module that came with the run."""
    if isinstance(saved, Mapping | list):
        for value in saved.values() if isinstance(saved, Mapping) else saved:
            refuse_code_from(run, value)
    elif isinstance(saved, str) and re.match(r"\w+[.:]", saved):
        for file in _files_of(saved.partition(":")[0]):
            require(
                not file.is_relative_to(run.resolve()) or file.is_relative_to(sys.prefix),
                f"{run} names {saved}, whose code lies in the run folder itself. "
                f"If you trust {file.name}, move it out of there",
            )


def _files_of(module: str) -> Iterator[Path]:
    """The files that importing a module would run, found without running any."""
    path, name = None, ""
    for part in module.split("."):
        name = f"{name}.{part}" if name else part
        spec = PathFinder.find_spec(part, path) if part else None
        if spec and spec.origin and name not in sys.modules:
            yield Path(spec.origin).parent.resolve() / Path(spec.origin).name
        if not spec or spec.submodule_search_locations is None:
            return
        path = [str(Path(folder, part)) for folder in path or sys.path]


def describe(error: BaseException) -> str:
    """An error with the part of its traceback that lies in other people's code."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not Path(frame.filename).is_relative_to(_OUR_FOLDER)
        and not re.search(r"importlib|pkgutil", frame.filename)
    ]
    return "".join(report.format()).rstrip()


@contextmanager
def blaming(who: str) -> Iterator[None]:
    """Turn whatever an env's own code raises into an `EnvError` that shows its traceback."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise EnvError(f"{who} failed:\n{describe(error)}") from error


def takes(source: Callable[..., Any], name: str) -> bool:
    """Whether a class or function has a parameter."""
    return name in inspect.signature(source).parameters
