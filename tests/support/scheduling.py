"""Distributes the test files over the xdist workers. tests/conftest.py registers this module as a pytest plugin."""

import pytest
from xdist.scheduler import LoadFileScheduling

# One worker runs all paths of a group, because they share session fixtures that train models.
PATH_GROUPS = (
    ("tests/api/", "tests/services/", "tests/web/", "tests/config/test_aliases.py", "tests/scraper/test_preview.py"),
    ("tests/jobs/nightly/test_fault_recovery.py", "tests/jobs/nightly/test_model_update.py"),
)
# Their files take a few seconds each. They run last, so that the workers finish together.
FAST_DIRECTORIES = ("tests/config/", "tests/core/", "tests/ingest/")


class SharedFixtureScheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return next((paths[0] for paths in PATH_GROUPS if nodeid.startswith(paths)), super()._split_scope(nodeid))


def pytest_xdist_make_scheduler(config, log):
    return SharedFixtureScheduling(config, log) if config.getoption("dist") == "loadfile" else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.nodeid.startswith(FAST_DIRECTORIES))
