"""Reduces start-up time by keeping libraries from loading what a command does not use."""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from carprice.core.openmp import load_openmp

UNUSED_NUMPY_SUBMODULES = ("f2py", "testing")


def import_arrow_without_pandas() -> None:
    """Import pyarrow and create its first array, which is when it would import pandas."""
    with _hide_package("pandas"):
        import pyarrow

        pyarrow.array([])


@contextmanager
def speed_up_imports() -> Iterator[None]:
    """Wrap the imports of the model's libraries. Their objects are no garbage, so the collector need not scan them."""
    gc.disable()
    try:
        _defer_numpy_submodules()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _defer_numpy_submodules() -> None:
    """Load NumPy's build and test tools only on first use. SciPy's `from numpy import *` would import them."""
    import numpy

    for name in UNUSED_NUMPY_SUBMODULES:
        spec = None if f"numpy.{name}" in sys.modules else importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)


def import_lightgbm_without_scikit_learn() -> None:
    """Import LightGBM without its scikit-learn wrappers, which carprice does not use."""
    load_openmp()
    with _hide_package("sklearn"):
        import lightgbm  # noqa: F401


@contextmanager
def _hide_package(package: str) -> Iterator[None]:
    """Make `import package` fail inside the block."""

    class BlockingFinder:
        def find_spec(self, name: str, *_: object) -> None:
            if name == package:
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := BlockingFinder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
