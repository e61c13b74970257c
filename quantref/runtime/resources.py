"""The cores and the memory that this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from quantref._kernels import forking  # noqa: F401 (its hooks must be there before any fork)
from quantref.errors import require

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def default_threads() -> int:
    """The cores that this process may run on, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = (math.ceil(quota / period) for quota, period in _cpu_limits())
    return min([cores or 1, *quotas])


def memory_bytes() -> int:
    """The machine's memory, within its container's limit."""
    files = [group / "memory.max" for group in _groups()]
    files.append(CGROUPS / "memory" / "memory.limit_in_bytes")
    limits = [int(word) for file in files for word in _words(file) if word.isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _cpu_limits() -> Iterator[tuple[int, int]]:
    limits = [_words(group / "cpu.max") for group in _groups()]
    version_1 = (CGROUPS / "cpu" / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    limits.append([word for path in version_1 for word in _words(path)])
    for limit in limits:
        # No limit reads "max", or -1.
        if len(limit) == 2 and limit[0].isdigit():
            yield int(limit[0]), int(limit[1])


def _groups() -> list[Path]:
    """The folders of this process's control group and of those above it."""
    own = [Path(line[4:]) for line in _words(MEMBERSHIP) if line.startswith("0::/")]
    return [CGROUPS, *(CGROUPS / folder for name in own for folder in (name, *name.parents[:-1]))]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def checked_threads(threads: int | None) -> int:
    require(
        threads is None or (isinstance(threads, int | np.integer) and 1 <= threads <= 1024),
        f"threads must be a whole number from 1 to 1024, not {threads!r}",
    )
    return int(threads or default_threads())
