"""Items bypass Scrapy's item processing only if the database is their only consumer."""

import pytest

from tests.support.mock_pages import generate_cars

AD_COUNT = 3
USER_PIPELINE = """
class CountingPipeline:
    def process_item(self, item):
        print("user pipeline:", item["source_id"])
        return item
"""


@pytest.fixture
def crawl_site(carprice, new_site):
    def run_crawl(ad_count, *options):
        return carprice(
            "crawl", f"{new_site(generate_cars(ad_count)).base_url}/cars", "-s", "DOWNLOAD_DELAY=0", *options
        )

    return run_crawl


def test_bypassed_items_are_counted_in_the_statistics(crawl_site):
    assert f"'item_scraped_count': {AD_COUNT}," in crawl_site(AD_COUNT, "-L", "INFO").stderr


def test_debug_log_shows_each_item(crawl_site):
    assert crawl_site(AD_COUNT, "-L", "DEBUG").stderr.count("Scraped from") == AD_COUNT


def test_item_limit_interrupts_the_crawl(crawl_site):
    assert "interrupted" in crawl_site(200, "-s", "CLOSESPIDER_ITEMCOUNT=5").stdout


def test_user_pipeline_receives_each_item(carprice, crawl_site):
    (carprice.directory / "user_pipeline.py").write_text(USER_PIPELINE)
    carprice.env["PYTHONPATH"] = str(carprice.directory)
    pipelines = '{"carprice.scraper.pipelines.DatabasePipeline": 300, "user_pipeline.CountingPipeline": 400}'
    assert crawl_site(AD_COUNT, "-s", f"ITEM_PIPELINES={pipelines}").stdout.count("user pipeline:") == AD_COUNT
