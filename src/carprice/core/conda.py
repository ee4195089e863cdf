"""Installs conda-forge's build of a program or library that the machine lacks."""

import logging
import os
from pathlib import Path

from filelock import FileLock
from platformdirs import site_cache_path, user_cache_path

from carprice.core.errors import CarpriceError

logger = logging.getLogger(__name__)


def is_root() -> bool:
    return os.geteuid() == 0


def install_package(name: str, spec: str) -> Path:
    """Install the conda match specification `spec` in the environment `name`, unless it is there already.

    Return the environment's prefix, which contains `bin` and `lib`.
    """
    prefix = _get_cache_directory() / name
    completion_marker = prefix / ".complete"
    if completion_marker.exists():
        return prefix
    previous_umask = os.umask(0o022)
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.parent / f"{name}.lock"):
            if not completion_marker.exists():
                logger.warning("Installing %s from conda-forge into %s (first use only).", spec, prefix)
                _download_packages(spec, prefix)
                completion_marker.touch()
    except Exception as error:  # rattler's exceptions have no common base class
        reason = " ".join(str(error).split())
        raise CarpriceError(f"{spec} is not on this machine, and installing it failed: {reason}") from error
    finally:
        os.umask(previous_umask)
    return prefix


def _get_cache_directory() -> Path:
    # Under root the database server runs as an unprivileged user, who cannot read root's home directory.
    return site_cache_path("carprice") if is_root() else user_cache_path("carprice")


def _download_packages(spec: str, prefix: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from tempfile import TemporaryDirectory

    import rattler

    async def solve_and_install(cache_directory: Path) -> None:
        gateway = rattler.Gateway(cache_dir=cache_directory)
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=virtual_packages)
        await rattler.install(
            records, prefix, cache_dir=cache_directory, execute_link_scripts=False, show_progress=False
        )

    # On its own thread, because during a crawl this thread already runs an event loop.
    with TemporaryDirectory(dir=prefix.parent) as cache_directory, ThreadPoolExecutor(1) as executor:
        executor.submit(asyncio.run, solve_and_install(Path(cache_directory))).result()
