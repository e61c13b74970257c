"""One device: what its kernels may assume, its programs and its memory."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyopencl as cl

from quantref.errors import QuantrefError, require
from quantref.runtime.opencl.discovery import DeviceInfo, require_own_process
from quantref.runtime.opencl.sources import source

Options = Mapping[str, int | str]

# The work-items that cooperate on a GPU, and the most local memory that a kernel of theirs takes.
GPU_GROUP = 128
LOCAL_BYTES = 32 << 10

_DOT4_EXTENSIONS = {"KHR": "cl_khr_integer_dot_product", "ARM": "cl_arm_integer_dot_product_int8"}
_EXACT_FLOATS = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT | cl.device_fp_config.DENORM
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)


@dataclass(frozen=True)
class Traits:
    """All that the lowerings know of a device."""

    # The items that share local memory. On a CPU it is one, and wide vectors do the work.
    group: int
    lanes: int
    compute_units: int
    # Whether one instruction multiplies four pairs of bytes.
    has_dot4: bool
    # Whether division and square roots round correctly, and tiny floats are kept.
    has_exact_floats: bool

    @property
    def is_serial(self) -> bool:
        return self.group == 1


def traits_of(handle: cl.Device) -> Traits:
    exact = handle.single_fp_config & _EXACT_FLOATS == _EXACT_FLOATS
    units = handle.max_compute_units
    fits = min(handle.max_work_group_size, handle.max_work_item_sizes[0]) >= GPU_GROUP
    if handle.type == cl.device_type.CPU or not fits or handle.local_mem_size < LOCAL_BYTES:
        return Traits(1, 16 if handle.native_vector_width_float >= 16 else 8, units, False, exact)
    return Traits(GPU_GROUP, 4, units, bool(_dot4_forms(handle)), exact)


def _dot4_forms(handle: cl.Device) -> list[str]:
    """Those of dot4.cl that the device has."""
    extensions = handle.extensions.split()
    forms = [form for form, extension in _DOT4_EXTENSIONS.items() if extension in extensions]
    if "NVIDIA" in handle.platform.name:
        generation = handle.compute_capability_major_nv, handle.compute_capability_minor_nv
        forms += ["PTX"] * (generation >= (6, 1))
    return forms


class Device:
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        self._programs: dict[tuple[str, ...], cl.Program] = {}
        self._flags = [f"-DDOT4_{form}" for form in _dot4_forms(info.handle)]
        if traits_of(info.handle).has_exact_floats:
            self._flags.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with self.reporting():
            self.context = cl.Context([info.handle])

    def kernel(self, file: str, name: str, options: Options) -> cl.Kernel:
        """A new kernel object. Drivers, or else PyOpenCL, also keep its program on disk."""
        flags = [*self._flags, *(f"-D{key}={value}" for key, value in sorted(options.items()))]
        key = (file, *flags)
        if key not in self._programs:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                self._programs[key] = cl.Program(self.context, source(file)).build(flags)
        return cl.Kernel(self._programs[key], name)

    def allocate(self, sizes: Sequence[int]) -> list[cl.Buffer]:
        self._check_sizes(sizes)
        return [cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(size, 1)) for size in sizes]

    def upload(self, array: np.ndarray) -> cl.Buffer:
        if not array.size:
            return self.allocate([0])[0]
        self._check_sizes([array.nbytes])
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=as_bytes(np.ascontiguousarray(array)))

    def _check_sizes(self, sizes: Sequence[int]) -> None:
        """Drivers take memory only when it is first used, and some then end the process."""
        for what, size, limit in (
            ("in all", sum(sizes), self.info.memory_bytes),
            ("in one block", max(sizes), self.info.handle.max_mem_alloc_size),
        ):
            if size > limit:
                raise self._out_of_memory(f"{size >> 20} MiB needed {what}, of {limit >> 20}")

    def _out_of_memory(self, detail: str) -> QuantrefError:
        return QuantrefError(
            f"{self.info.name} is out of memory ({detail}): "
            "use a smaller batch or input, another device, or the cpu backend"
        )

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Around calls to the driver: its errors become ours, with any build log."""
        require_own_process()
        try:
            yield
        except cl.Error as error:
            if error.code in _OUT_OF_MEMORY:
                raise self._out_of_memory(str(error)) from None
            raise QuantrefError(f"OpenCL failed on {self.info.name}: {error}") from None


@cache
def open_device(info: DeviceInfo) -> Device:
    """Interpreters share a device's context, and so its programs."""
    require(info.handle.endian_little, f"{info.name} is big-endian, and the kernels are not")
    return Device(info)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view of a contiguous array. Python's buffers cannot describe a dtype such as bfloat16."""
    return array.reshape(-1).view(np.uint8)
