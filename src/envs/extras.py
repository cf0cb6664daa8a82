"""Optional dependencies."""

from importlib.util import find_spec

from envs.errors import require


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Refuse to go on without a module, and say which extra brings it."""
    mend = f"in Ennead's folder, run pip install -e '.[{extra}]'"
    require(find_spec(module), f"{purpose} needs an extra: {mend}")
