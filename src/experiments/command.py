"""What the commands share: reading settings, and ending without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envs.errors import ConfigError, UserError, require
from envs.settings import build
from experiments.config.overrides import changed
from experiments.wording import printable_lines


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a message and no traceback: 2 for a bad config, 128 plus a signal, else 1."""
    try:
        yield
    except KeyboardInterrupt as stop:
        print(str(stop) or "interrupted", file=sys.stderr)
        sys.exit(getattr(stop, "exit_code", 130))
    except (UserError, OSError, MemoryError) as error:
        print(printable_lines(f"error: {str(error) or 'out of memory'}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)


def settings_from_arguments[Settings](cls: type[Settings], usage: str) -> Settings:
    """A dataclass from the command line's `key=value` arguments."""
    if {"-h", "--help"} & set(sys.argv):
        print(usage)
        sys.exit(0)
    return build(cls, changed({}, sys.argv[1:]))


def out_path(name: str | None, setting: str, suffix: str | None = None) -> Path | None:
    """A file to write, checked before any work."""
    if name is None:
        return None
    path = Path(name).expanduser()
    require(not path.is_dir(), f"{setting} must name a file, and {path} is a folder")
    require(suffix in (None, path.suffix.lower()), f"{setting} must name a {suffix} file")
    return path
