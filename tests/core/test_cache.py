from threading import Event

import pytest

from carprice.core.cache import VersionedCache


def test_stale_result_is_served_only_on_request_while_one_reload_runs():
    cache = VersionedCache()
    may_finish = Event()
    load_versions = []

    def load_slowly():
        load_versions.append(2)
        may_finish.wait(60)
        return "new"

    assert cache.get_result(1, lambda: "old", allow_stale=True) == ("old", False)
    assert [cache.get_result(2, load_slowly, allow_stale=True) for _ in range(3)] == [("old", True)] * 3
    may_finish.set()
    assert cache.get_result(2, load_slowly, allow_stale=False) == ("new", False)
    assert load_versions == [2]


def test_failed_load_raises_and_is_retried():
    cache = VersionedCache()

    with pytest.raises(ZeroDivisionError):
        cache.get_result(1, lambda: 1 / 0, allow_stale=True)

    assert cache.get_result(1, lambda: "loaded", allow_stale=True) == ("loaded", False)
