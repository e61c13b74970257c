"""The devices of every platform, and the choice of one."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import pyopencl as cl

from quantref.errors import QuantrefError, require

DEVICE_VARIABLE = "QUANTREF_OPENCL_DEVICE"

_NO_DRIVER = (
    "no OpenCL device was found: install your GPU's OpenCL driver, or PoCL to run on the CPU "
    "(apt install pocl-opencl-icd)"
)


@dataclass(frozen=True)
class DeviceInfo:
    """`device=` takes the `index`, the `kind`, or part of the `name` or the `platform`."""

    index: int
    name: str
    platform: str
    kind: str
    memory_bytes: int
    handle: cl.Device = field(repr=False)

    def __str__(self) -> str:
        memory = f"{self.memory_bytes / 2**30:.1f} GiB"
        return f"{self.index}: {self.name} ({self.kind}, {memory}, {self.platform})"


def list_devices() -> list[DeviceInfo]:
    """The usable devices of every platform. It is an error if there are none."""
    require_own_process()
    handles: list[cl.Device] = []
    # OpenCL reports having no platform, or no device on one, as an error.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                handles += [
                    d for d in platform.get_devices() if d.available and d.compiler_available
                ]
    require(handles, _NO_DRIVER)
    return [
        DeviceInfo(index, d.name.strip(), d.platform.name.strip(), _kind(d), d.global_mem_size, d)
        for index, d in enumerate(handles)
    ]


def choose_device(wanted: int | str | None) -> DeviceInfo:
    """The best of the matching devices: a GPU if there is one, and a discrete one above all."""
    devices = list_devices()
    text = str(os.environ.get(DEVICE_VARIABLE, "") if wanted is None else wanted).strip().lower()
    matching = [device for device in devices if text in (str(device.index), device.kind)]
    # A short number is an index, even where a name happens to contain it.
    if not matching and not (text.isdecimal() and len(text) < 3):
        matching = [d for d in devices if text in d.name.lower() or text in d.platform.lower()]
    if not matching:
        source = f", from {DEVICE_VARIABLE}" if wanted is None else ""
        listing = "; ".join(map(str, devices))
        raise QuantrefError(f"no OpenCL device matches {text!r}{source}. There are: {listing}")
    return min(matching, key=lambda d: (d.kind != "gpu", bool(d.handle.host_unified_memory)))


def _kind(device: cl.Device) -> str:
    if device.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if device.type & cl.device_type.CPU else "accelerator"


@cache
def _first_process() -> int:
    return os.getpid()


def require_own_process() -> None:
    """A driver's threads do not survive a fork, so calling it in the child would hang."""
    require(
        os.getpid() == _first_process(),
        "OpenCL cannot run in a process that was forked after using it: "
        "start workers with multiprocessing's 'spawn' method",
    )
