"""Facts about the processor and this process's memory, from Linux's /proc."""

import os
from pathlib import Path


def describe_cpu() -> str:
    return f"{_field('/proc/cpuinfo', 'model name')}, {len(os.sched_getaffinity(0))} CPUs"


def resident_mib() -> float:
    return _status_mib("VmRSS")


def peak_resident_mib() -> float:
    """Unlike `ru_maxrss`, this figure inherits nothing from the parent process."""
    return _status_mib("VmHWM")


def _status_mib(key: str) -> float:
    return int(_field("/proc/self/status", key).removesuffix("kB")) / 1024


def _field(file: str, key: str) -> str:
    for line in Path(file).read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == key:
            return value.strip()
    return "unknown"
