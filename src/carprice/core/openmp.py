"""Loads the OpenMP runtime that LightGBM's Linux wheel links against."""

import ctypes
import sys
from functools import cache


@cache
def load_openmp() -> None:
    """Load libgomp, installing conda-forge's build if the system lacks it. Call this before importing LightGBM."""
    if sys.platform != "linux":
        return
    try:
        ctypes.CDLL("libgomp.so.1")
    except OSError:
        from carprice.core import conda

        ctypes.CDLL(str(conda.install_package("libgomp", "libgomp") / "lib" / "libgomp.so"))
