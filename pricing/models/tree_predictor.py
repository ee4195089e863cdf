"""Predicts with LightGBM's C API. Importing its Python package takes a second, because that imports scikit-learn."""

import ctypes
import weakref
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from carprice.core.openmp import load_openmp

# Constants of LightGBM's c_api.h.
DTYPE_FLOAT32 = 0
PREDICT_NORMAL = 0
ROW_MAJOR = 1
ALL_ITERATIONS = -1


class TreePredictor:
    """A regression model in LightGBM's text format. It is thread-safe, and each call uses one thread."""

    def __init__(self, model_string: str) -> None:
        self._handle = ctypes.c_void_p()
        iteration_count = ctypes.c_int()
        _call_library(
            "LGBM_BoosterLoadModelFromString",
            model_string.encode(),
            ctypes.byref(iteration_count),
            ctypes.byref(self._handle),
        )
        weakref.finalize(self, _call_library, "LGBM_BoosterFree", self._handle).atexit = False

    def predict(self, table: np.ndarray) -> np.ndarray:
        """Return the predictions (n_rows,) for `table` (n_rows, n_features)."""
        table = np.ascontiguousarray(table, np.float32)
        predictions = np.empty(len(table))
        prediction_count = ctypes.c_int64()
        _call_library(
            "LGBM_BoosterPredictForMat",
            self._handle,
            table.ctypes,
            DTYPE_FLOAT32,
            *table.shape,
            ROW_MAJOR,
            PREDICT_NORMAL,
            0,  # the first iteration
            ALL_ITERATIONS,
            b"num_threads=1",
            ctypes.byref(prediction_count),
            predictions.ctypes,
        )
        return predictions


def _call_library(function_name: str, *arguments: object) -> None:
    library = _load_library()
    if getattr(library, function_name)(*arguments) != 0:
        raise RuntimeError(f"{function_name} failed: {library.LGBM_GetLastError().decode()}")


@cache
def _load_library() -> ctypes.CDLL:
    load_openmp()
    spec = find_spec("lightgbm")
    paths = sorted(Path(spec.origin).parent.glob("*/lib_lightgbm.*")) if spec and spec.origin else []
    paths = [path for path in paths if path.suffix in (".so", ".dylib", ".dll")]
    if paths:
        library = ctypes.CDLL(str(paths[0]))
    else:
        from lightgbm.basic import _LIB  # an installation that is not from a wheel knows where its library is

        library = _LIB
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    return library
