"""Loads the extension module. The CUDA wheel has a second one, which cannot load without a driver."""

import ctypes
import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

# In the order in which they need each other.
NVIDIA_LIBRARIES = ["libcudart", "libnvrtc", "libcublasLt", "libcublas", "libcurand"]


def load_nvidia_libraries() -> None:
    """Those from NVIDIA's wheels. The system's loader finds any others by itself."""
    for name in NVIDIA_LIBRARIES:
        found = (path for root in sys.path for path in Path(root, "nvidia/cu13/lib").glob(f"{name}.so.*"))
        if path := next(found, None):
            ctypes.CDLL(str(path))


CUDA_FAULT: str | None = None
if TYPE_CHECKING or not Path(__file__).with_name("_cuda").is_dir():
    from . import _native as native
else:
    try:
        # First the driver, so that a machine with none is spared loading the rest.
        ctypes.CDLL("libcuda.so.1")
        load_nvidia_libraries()
        native = importlib.import_module("._cuda._native", __package__)
    except (ImportError, OSError) as cause:
        from . import _native as native

        CUDA_FAULT = (
            f"only the CPU can be used, because the CUDA module cannot load ({cause}); "
            "it needs NVIDIA's driver, and the libraries of `dikast[cuda]`"
        )

__all__ = ["CUDA_FAULT", "native"]
