"""Turns what enn-trainer wrote into Ennead's formats.

    python -m experiments.convert source=CHECKPOINT_OR_CONFIG out=PATH

source  a checkpoint folder, a .roguenet archive, or a .ron config of version 0 to 4
out     a new checkpoint folder, or for a config a new YAML file
"""

from dataclasses import dataclass
from pathlib import Path

from envs.extras import require_extra
from experiments.command import plain_errors, settings_from_arguments
from experiments.wording import printable


@dataclass(kw_only=True)
class Request:
    """The command's settings."""

    source: str
    out: str


if __name__ == "__main__":
    with plain_errors():
        request = settings_from_arguments(Request, __doc__)
        for module in ("lark", "msgpack"):
            require_extra(module, "convert", "converting")
        from experiments.enn.conversion import convert

        for note in convert(Path(request.source).expanduser(), Path(request.out).expanduser()):
            print(printable(f"note: {note}"))
        print(f"wrote {request.out}")
