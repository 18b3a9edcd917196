"""How much memory this process may still take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def memory() -> tuple[int, str]:
    """The bytes that are left under the tightest limit, and that limit's name."""
    process = psutil.Process()
    used = process.memory_info()
    room = [(psutil.virtual_memory().total - used.rss, "this machine")]
    room += [(limit - used.rss, "the limit of this container or job") for limit in _cgroup_limits()]
    if hasattr(process, "rlimit"):  # on the systems that enforce these
        for kind, size, option in (psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d"):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append((limit - size, f"ulimit {option}"))
    left, name = min(room)
    return max(left, 0), name


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control group and of all above it: Slurm limits a job, and runs a task below that."""
    for line in MEMBERSHIP.read_text("utf-8").splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or else 2
        for level in Path(group), *Path(group).parents:
            with contextlib.suppress(OSError, ValueError):  # a container hides some levels, and "max" is no limit
                yield int((CGROUPS / controllers / level.relative_to("/") / name).read_bytes())
