"""Interpreter and library settings for carprice's own processes."""

import gc
import os


def tune_runtime() -> None:
    """Configure the garbage collector and BLAS for a short-lived process."""
    gc.set_threshold(50_000)  # the default threshold triggers many collections while modules are imported
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, on the cores that other processes need
