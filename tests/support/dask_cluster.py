"""A real Dask cluster on loopback. Its workers, and the steps that they start, are forked with carprice imported."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

from distributed import LocalCluster

from tests.support.polling import wait_until

WORKER_COMMAND = (sys.executable, "-P", "-m", "distributed.cli.dask_worker")
WORKER_OPTIONS = ("--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard")


@contextmanager
def run_dask_cluster(worker_count=2):
    """Yield the scheduler, and the workers' processes by name."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster, ExitStack() as stack:
        processes = {}
        for name in (f"worker-{index}" for index in range(worker_count)):
            command = [*WORKER_COMMAND, cluster.scheduler_address, f"--name={name}", *WORKER_OPTIONS]
            processes[name] = stack.enter_context(subprocess.Popen(command))
            stack.callback(processes[name].kill)
        wait_until(lambda: len(cluster.scheduler.running) == worker_count)
        yield cluster.scheduler, processes
