"""The CPUs and the memory that this process may really use, also inside a container.

loky looks only at the top of the control groups and psutil at none, so both miss a Slurm job's
limits.
"""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def available_cpus() -> int:
    """Count the CPUs that this process may keep busy."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for folder in _cgroups("cpu"):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdecimal():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(filter(None, counts), default=1)


def available_memory() -> int:
    """Return the bytes that can be had without swapping. Cached files count as free."""
    info = _words(Path("/proc/meminfo"))
    if "MemAvailable:" not in info:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    amounts = [int(info[info.index("MemAvailable:") + 1]) * 1024]
    for folder in _cgroups("memory"):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if limit and limit[0].isdecimal():
            words = _words(folder / "memory.stat")
            stat = dict(zip(words[::2], words[1::2], strict=False))
            held = (stat.get(name, 0) for name in ("anon", "shmem", "total_rss"))
            amounts.append(max(int(limit[0]) - sum(map(int, held)), 0))
    if (space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        pages = int(_words(Path("/proc/self/statm"))[0])
        amounts.append(max(space - pages * resource.getpagesize(), 0))
    return min(amounts)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's groups and those above them, of version 1 or 2. Any may set a limit."""
    for line in _words(_MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            top = _CGROUPS / controller if controllers else _CGROUPS
            below = Path(group.lstrip("/"))
            yield from (top / folder for folder in (below, *below.parents))


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
