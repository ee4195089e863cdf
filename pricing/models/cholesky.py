"""Cholesky solves in single precision, which takes half the time of double and is accurate enough for prices."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack

# Rounding can make a covariance indefinite. These fractions of its diagonal are tried in order.
JITTERS = (1e-4, 1e-3, 1e-2, 1e-1)
STRIP_WIDTH = 64
_STRICT_LOWER_MASK = np.tri(STRIP_WIDTH, k=-1, dtype=bool)


def compute_inverse_cholesky(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the inverse of the lower Cholesky factor of `covariance` (n, n) plus the diagonal `noise` (n,)."""
    factor = _factorize(covariance, noise)
    _call_lapack_in_place("strtri", factor, b"L", b"N")
    return np.triu(factor.T).T


def compute_precision(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the inverse of `covariance` (n, n) plus the diagonal `noise` (n,)."""
    triangle = _factorize(covariance, noise)
    _call_lapack_in_place("spotri", triangle, b"L")
    return _mirror_upper_triangle(triangle.T)


def _mirror_upper_triangle(matrix: np.ndarray) -> np.ndarray:
    """Make `matrix` symmetric in place. Strips of columns stay in the cache, which a whole transpose does not."""
    for start in range(0, len(matrix), STRIP_WIDTH):
        stop = start + STRIP_WIDTH
        matrix[stop:, start:stop] = matrix[start:stop, stop:].T
        tile = matrix[start:stop, start:stop]
        np.copyto(tile, tile.T, where=_STRICT_LOWER_MASK[: len(tile), : len(tile)])
    return matrix


def _factorize(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor in the lower triangle. The upper triangle is undefined."""
    for jitter in JITTERS:
        factor = covariance.astype(np.float32, order="C").T  # LAPACK is column-major
        np.fill_diagonal(factor, covariance.diagonal() * (1 + jitter) + noise)
        if _call_lapack_in_place("spotrf", factor, b"L"):
            return factor
    raise np.linalg.LinAlgError("the covariance is not positive definite")


def _call_lapack_in_place(routine: str, matrix: np.ndarray, *options: bytes) -> bool:
    """Run a LAPACK `routine` on the square float32 `matrix`, and return whether it succeeded.

    ctypes releases the GIL and SciPy's wrappers do not. With the wrappers, blocks are factorized one at a time, and
    fitting the Gaussian process takes about 1.6 times as long on two cores.
    """
    size = ctypes.byref(ctypes.c_int(len(matrix)))
    info = ctypes.c_int()
    _load_lapack_routine(routine)(*options, size, matrix.ctypes, size, ctypes.byref(info))
    return not info.value


@cache
def _load_lapack_routine(routine: str) -> Callable[..., None]:
    exported = LowLevelCallable.from_cython(cython_lapack, routine)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None)(address)
