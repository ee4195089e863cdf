from types import SimpleNamespace

import pytest

from tests.support.mock_site import crawl_in_subprocess


@pytest.fixture(scope="module")
def crawl_sites(settings_factory):
    """Return a function that crawls mock sites, by scenario name, with default concurrency and no download delay."""

    def run_crawl(sites, **scrapy_settings):
        searches = [site.search() for site in sites.values()]
        scrapy_settings["DOWNLOAD_DELAY"] = 0
        results = crawl_in_subprocess(settings_factory(), searches, throttled=True, scrapy_settings=scrapy_settings)
        return SimpleNamespace(sites=sites, results=dict(zip(sites, results, strict=True)))

    return run_crawl
