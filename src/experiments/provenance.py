"""Which code made a result."""

import platform
import shutil
import subprocess
from importlib.metadata import distributions
from pathlib import Path

_PACKAGES = ("ennead", "torch", "numpy", "numba", "triton", "hydra-core")


def versions() -> dict[str, str]:
    """The versions of Python and of the installed packages that decide results."""
    found = {name: d.version for name in _PACKAGES for d in distributions(name=name)}
    return {"python": platform.python_version(), **found}


def git_commit() -> str | None:
    """The commit of Ennead's checkout, marked if it has changes. None for an installed copy."""
    root = Path(__file__).resolve().parents[2]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    return result.stdout.strip() or None
