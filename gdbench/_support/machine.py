"""How much of the machine this process may use, which in a container or a cluster job is less than there is."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

from gdbench.errors import InputError

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@functools.cache
def _cgroup_folders(controller: str, root: Path, membership: Path) -> list[Path]:
    """This process's cgroup and each one above it, in both versions of the hierarchy. Any of them may set a limit."""
    folders = []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers == "" or controller in controllers.split(","):
                own = Path(name.lstrip("/"))
                folders += [root / controllers / level for level in (own, *own.parents)]
    return folders


@functools.cache
def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in the files, or none if a file is missing or says that there is no limit."""
    try:
        numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
    except OSError, ValueError:
        return []
    return numbers if all(number > 0 for number in numbers) else []


def cores() -> int:
    """The cores that this process is allowed on, or its cgroup's quota if that is less."""
    allowed = os.process_cpu_count() or 1
    for folder in _cgroup_folders("cpu", _CGROUPS, _MEMBERSHIP):
        version_2 = _numbers(folder, "cpu.max")
        version_1 = _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if version_2 or version_1:
            quota, period = version_2 or version_1
            allowed = min(allowed, math.ceil(quota / period))
    return allowed


def memory() -> int:
    """In bytes: the least of the machine's memory, its cgroups' limits and `ulimit -v`."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory", _CGROUPS, _MEMBERSHIP):
        limits += _numbers(folder, "memory.max")
        limits += _numbers(folder, "memory.limit_in_bytes")
    if address_space := address_space_limit():
        limits.append(address_space)
    return min(limits)


def address_space_limit() -> int | None:
    """In bytes, as `ulimit -v` set it."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return None
    soft_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
    return soft_limit if soft_limit > 0 else None


def require_memory(size: float, what: str, remedy: str, device_memory: float = math.inf) -> None:
    """Refuses work that needs `size` bytes when this process, or the device that it computes on, has less."""
    limit = min(memory(), device_memory)
    if size > limit:
        raise InputError(
            f"{what} would need about {size / 2**30:,.1f} GiB of memory, and there are {limit / 2**30:,.1f}. {remedy}"
        )
