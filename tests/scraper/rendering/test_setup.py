"""The `render` options, the messages for a missing dependency, and the lifetime of Chromium."""

import pickle
import subprocess
import sys

import psutil
import pytest

from carprice.config.searches import parse_search
from carprice.core.errors import CarpriceError
from carprice.scraper.arguments import select_searches
from carprice.scraper.rendering import middleware
from carprice.scraper.rendering.result import RenderingError
from tests.support.mock_javascript_site import JavaScriptSite
from tests.support.polling import wait_until

URL = "https://cars.example/search"


@pytest.mark.parametrize(("text", "expected"), [("true", True), ("True", True), ("false", False)])
def test_render_argument_is_parsed(settings, text, expected):
    assert select_searches(settings, {"url": URL, "render": text})[0].render is expected


def test_invalid_render_argument_is_refused(settings):
    with pytest.raises(CarpriceError, match="expected true or false"):
        select_searches(settings, {"url": URL, "render": "1"})


@pytest.mark.parametrize("host", ["https://cdn.example", "*.example", "cdn.example/app", "cdn.example:99999"])
def test_invalid_render_host_is_refused(host):
    with pytest.raises(CarpriceError, match="render_hosts must hold host names"):
        parse_search({"url": URL, "render": True, "render_hosts": [host]})


@pytest.mark.parametrize(("executable", "expected"), [(None, "requires Chromium"), ("absent", 'got "absent"')])
def test_missing_chromium_is_reported(monkeypatch, executable, expected):
    monkeypatch.setattr(middleware.shutil, "which", lambda name: None)
    with pytest.raises(RenderingError, match=expected):
        middleware.find_chromium(executable)


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "scrapy_playwright", None)
    with pytest.raises(RenderingError, match="requires the browser extra"):
        middleware._create_browser(crawler=None)


def test_spider_and_middleware_do_not_import_playwright():
    modules = "carprice.scraper.spiders.listings, carprice.scraper.rendering.middleware"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'playwright' not in sys.modules"], check=True)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_chromium_exits_when_the_crawl_is_killed(chromium_executable, settings, request):
    site = JavaScriptSite(script='fetch("/started");')
    request.addfinalizer(site.close)
    program = (
        "import pickle, sys; from carprice.jobs.crawl import crawl_searches;"
        "crawl_searches(*pickle.load(sys.stdin.buffer), throttled=False, scrapy_settings={'RENDER_IDLE_TIMEOUT': 100})"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as crawl:
        try:
            pickle.dump((settings, [site.search()]), crawl.stdin)
            crawl.stdin.close()
            wait_until(lambda: "/started" in site.get_paths())
            descendants = psutil.Process(crawl.pid).children(recursive=True)
            assert any("chrom" in process.name().lower() for process in descendants)
        finally:
            crawl.kill()
    wait_until(lambda: not any(map(is_running, descendants)))
