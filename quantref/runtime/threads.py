"""How many threads to use by default."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def default_threads(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(math.ceil(quota) for quota in _quotas(cgroups))])


def _quotas(cgroups: Path) -> Iterator[float]:
    """The limits, in cores, on this process's control group and on those above it."""
    own = [
        line.removeprefix("0::/") for line in _words(Path("/proc/self/cgroup")) if "0::/" in line
    ]
    groups = [Path(), *(folder for name in own for folder in (Path(name), *Path(name).parents))]
    limits = [_words(cgroups / group / "cpu.max") for group in groups]
    version_1 = (cgroups / "cpu" / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    limits.append([word for path in version_1 for word in _words(path)])
    for limit in limits:
        # No limit reads "max", or -1.
        if len(limit) == 2 and limit[0].isdigit():
            yield int(limit[0]) / int(limit[1])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
