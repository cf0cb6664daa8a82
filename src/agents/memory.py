"""How much memory there is."""

import os
from pathlib import Path


def total_memory() -> int:
    """In bytes: the machine's, or its container's share."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    share = limit.read_text().strip() if limit.exists() else "max"
    return total if share == "max" else min(total, int(share))
