"""A week of crawls, in Chromium, of a JavaScript-only site that is redesigned in mid-week."""

from tests.support.mock_javascript_site import JavaScriptSite, render_redesigned_api_results
from tests.support.mock_week import PRICE_FILTER, WeekScenario, run_week


def test_database_matches_the_site_after_each_crawl(headless_executable, settings, query, request):
    site = JavaScriptSite(page_size=65, page_cap=2)  # the fewest pages that the week allows
    request.addfinalizer(site.close)
    scenario = WeekScenario(site, site.search(price_filter=PRICE_FILTER), render_redesigned_api_results)
    scrapy_settings = {"RENDER_IDLE_TIMEOUT": 1, "CHROMIUM_EXECUTABLE": headless_executable}
    run_week([scenario], settings, query, scrapy_settings=scrapy_settings)
