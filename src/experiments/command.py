"""How commands end when something that the user can mend goes wrong."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from envs.errors import ConfigError, UserError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a message and no traceback: 2 for a bad config, 128 plus a signal, else 1."""
    try:
        yield
    except KeyboardInterrupt as stop:
        print(str(stop) or "interrupted", file=sys.stderr)
        sys.exit(getattr(stop, "exit_code", 130))
    except (UserError, OSError, MemoryError) as error:
        print(f"error: {error or 'out of memory'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
