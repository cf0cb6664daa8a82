"""Prints the table of keys in docs/config.md, from the schema and the comments on its fields."""

import inspect
import json
import re
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, get_args, get_type_hints

from experiments.config.schema import TrainConfig


def table() -> str:
    """A Markdown row for each key."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|", *_rows(TrainConfig, "", set())]
    return "\n".join(rows) + "\n"


def _rows(cls: Any, prefix: str, seen: set[Any]) -> Iterator[str]:
    comments = dict(
        re.findall(
            r"^    (\w+): .*?  # (.*)$",
            "".join(map(inspect.getsource, cls.__mro__[:-1])),
            re.MULTILINE,
        )
    )
    for field in fields(cls):
        hint = get_type_hints(cls)[field.name]
        section = next((x for x in (hint, *get_args(hint)) if is_dataclass(x)), None)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if not is_dataclass(default):
            shown = (
                "required" if default is MISSING else "`{}`".format(json.dumps(default).strip('"'))
            )
            yield f"| `{prefix}{field.name}` | {shown} | {comments.get(field.name, '')} |"
        if section and section not in seen:
            seen.add(section)
            yield from _rows(section, f"{prefix}{field.name}.", seen)


if __name__ == "__main__":
    print(table(), end="")
