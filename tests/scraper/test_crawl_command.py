"""`scrapy crawl listings` and `carprice crawl`, as a user runs them."""

import csv
import json
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest

from tests.support import mock_pages as pages
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse, crawl_in_subprocess
from tests.support.polling import wait_until

NO_DELAY_OPTIONS = ("-s", "DOWNLOAD_DELAY=0")


@pytest.fixture
def scrapy_crawl(carprice):
    shutil.copy(Path(__file__).parents[2] / "scrapy.cfg", carprice.directory)
    return lambda *arguments, **options: carprice(
        "crawl", "listings", *NO_DELAY_OPTIONS, *arguments, program="scrapy", **options
    )


def test_missing_search_error_explains_how_to_add_one(carprice):
    assert "[[search]]" in carprice.run_expecting_error("crawl")


def test_unreachable_database_prints_one_line_and_sends_no_request(carprice, new_site):
    site = new_site(generate_cars(3))
    carprice.env["CARPRICE_DATABASE_URL"] = f"postgresql://me:secret@/cars?host={carprice.directory}"
    line = carprice.run_expecting_error("crawl", f"{site.base_url}/cars")
    assert "Cannot reach the database" in line
    assert "secret" not in line
    assert site.requests == []


def test_static_page_is_stored_and_reported_incomplete(scrapy_crawl, new_site, query):
    site = new_site()
    cars = generate_cars(20)
    site.override_response = lambda request: MockResponse(pages.render_autoscout24_results(cars, 2093, 108, None))
    process = scrapy_crawl("-a", f"url={site.base_url}/search.html", "-a", "site=autoscout24")
    assert "incomplete" in process.stdout
    assert process.stderr == ""
    stored = query("SELECT source_id, price FROM ads WHERE active")
    assert {row["source_id"]: row["price"] for row in stored} == {car.id: car.price for car in cars}


def test_configured_searches_write_feeds_and_set_the_exit_status(carprice, new_site, query):
    working_site = new_site()
    blocked_site = new_site()
    item_template = '<li class="car"><a href="/ad/{}">{}</a> <b>12.500</b> <dt>km</dt><dd>74.983</dd><i>2019</i></li>'
    items = item_template.format(1, "VW Golf 2.0 TDI") + item_template.format(2, "=SUM(1) Opel Astra").replace(
        "74.", "31."
    )
    detail_page = MockResponse(pages.render_html('<p id="gears">Automatik</p>'))
    working_site.override_response = lambda request: (
        MockResponse(pages.render_html(items)) if request.page else detail_page
    )
    blocked_site.override_response = lambda request: request.page and MockResponse("No", 403)
    (carprice.directory / "carprice.toml").write_text(f"""
        [[search]]
        url = "{blocked_site.base_url}/cars"
        [[search]]
        url = "{working_site.base_url}/cars"
        market = "DE"
        selectors = {{ ad = "li.car", url = "a", title = "a", price = "b", odometer = "dd", year = "i" }}
        ad_page_selectors = {{ transmission = "#gears" }}
    """)
    process = carprice("crawl", *NO_DELAY_OPTIONS, "-O", "ads.json", "-O", "ads.csv", check=False)
    assert process.returncode == 1
    assert "2 ads, 2 new" in process.stdout
    assert "HTTP 403" in process.stderr
    golf = {"make": "Volkswagen", "price": 12_500, "odometer_km": 74_983, "year": 2019, "transmission": "automatic"}
    assert golf in query(f"SELECT {', '.join(golf)} FROM listings")
    assert any(golf.items() <= item.items() for item in json.loads((carprice.directory / "ads.json").read_text()))
    with (carprice.directory / "ads.csv").open() as file:
        assert "'=SUM(1) Opel Astra" in [row["title"] for row in csv.DictReader(file)]


def test_unknown_market_error_names_the_search_key_and_argument(carprice, new_site):
    site = new_site(generate_cars(3), pages.render_schema_org_results)
    line = carprice.run_expecting_error("crawl", f"{site.base_url}/cars", *NO_DELAY_OPTIONS)
    assert 'in [[search]], for example market = "GB", or pass -a market=GB' in line
    assert "--market" not in line


def test_database_write_error_fails_the_crawl(carprice, new_site, query):
    query("ALTER TABLE search_ads ADD CHECK (false)")
    assert "could not be stored" in carprice.run_expecting_error(
        "crawl", f"{new_site(generate_cars(3)).base_url}/cars", *NO_DELAY_OPTIONS
    )
    assert query("SELECT status FROM runs") == [{"status": "failed"}]
    assert query("SELECT 1 FROM ads") == []


def test_jobdir_resumes_an_interrupted_crawl_and_restarts_a_finished_one(scrapy_crawl, new_site, query):
    site = new_site(generate_cars(200))
    job_options = ("-a", f"url={site.base_url}/cars", "-s", "JOBDIR=job")
    assert "interrupted" in scrapy_crawl(*job_options, "-s", "CLOSESPIDER_PAGECOUNT=4").stdout
    assert 0 < len(query("SELECT 1 FROM ads")) < 200
    assert "200 ads" in scrapy_crawl(*job_options).stdout
    assert [request.page for request in site.requests if request.page] == list(range(1, 11))
    site.cars.pop()
    assert "199 ads, 0 new, 0 changed, 1 gone" in scrapy_crawl(*job_options).stdout


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_signaled_crawl_keeps_its_ads_and_the_next_crawl_completes_it(
    carprice, settings, new_site, query, signal_number
):
    site = new_site(generate_cars(30), pages.render_sparse_results)
    resume_event = threading.Event()
    deadline = time.monotonic() + 40
    site.override_response = lambda request: (
        len(site.get_fetched_ad_ids()) > 10 and not resume_event.wait(deadline - time.monotonic())
    )
    search = site.search(source=None)
    with carprice.start("crawl", search.url, "-a", "market=DE", *NO_DELAY_OPTIONS) as process:
        wait_until(lambda: len(query("SELECT 1 FROM ads")) == 10)
        stored = {row["source_id"] for row in query("SELECT source_id FROM ads")}
        if signal_number == signal.SIGKILL:
            assert "Another crawl" in crawl_in_subprocess(settings, [search])[0].reason
        process.send_signal(signal_number)
        time.sleep(0.5)
        resume_event.set()
        process.communicate()
    assert process.returncode != 0
    site.requests.clear()
    assert crawl_in_subprocess(settings, [search])[0].status == "ok"
    assert stored.isdisjoint(site.get_fetched_ad_ids())
    assert (
        len(query("SELECT 1 FROM listings WHERE active AND odometer_km > 0")) == len(query("SELECT 1 FROM ads")) == 30
    )
    assert query("SELECT status FROM runs ORDER BY run_id")[0]["status"] == "interrupted"
