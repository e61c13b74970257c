"""The backend of OpenCL kernels, whose sources are in the top-level folder opencl/.

`discovery` finds a device and `device` talks to it. `lowerings` turn steps into the launches of a
`builder`, `linker` gives those their memory, and `backend` runs them.
"""

from importlib.util import find_spec

from quantref.errors import require

require(
    find_spec("pyopencl"),
    "the opencl backend needs PyOpenCL: install it with pip install pyopencl",
)

from quantref.runtime.opencl.backend import OpenClBackend  # noqa: E402
from quantref.runtime.opencl.discovery import list_devices  # noqa: E402

__all__ = ["OpenClBackend", "list_devices"]
