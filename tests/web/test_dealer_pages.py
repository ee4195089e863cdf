"""A dealer's jobs in a real browser, each at desktop and phone width."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.browser import DESKTOP, PHONE, has_horizontal_overflow
from tests.support.trained_database import HTML_INJECTION
from tests.web.conftest import OWN_COUNT

CAMRY = "2020 Toyota Camry LE, 40,000 miles"
# Text that wraps has one rectangle per line.
FIND_BROKEN_AMOUNTS_SCRIPT = """() => [...document.querySelectorAll(".card :not(svg *)")].flatMap((element) =>
    [...element.childNodes].flatMap((node) => [...(node.data ?? "").matchAll(/₹[\\d,]+/g)].filter((match) => {
        const range = document.createRange();
        range.setStart(node, match.index);
        range.setEnd(node, match.index + match[0].length);
        const boxes = range.getClientRects();
        return boxes.length > 1 || boxes[0]?.right > element.closest(".card").getBoundingClientRect().right;
    }).map((match) => match.input)))"""


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def sized_page(page, request):
    page.set_viewport_size(request.param)
    yield page
    assert not has_horizontal_overflow(page)


def open_filters(page):
    if not page.locator("details[open]").count():
        page.locator("summary").click()


def test_stock_is_repriced_for_a_target(sized_page, dealer_url, dealer_api):
    page = sized_page
    expected = dealer_api.get("/api/stock", params={"target_days": 1}).json()["cars"]
    page.goto(f"{dealer_url}/stock?limit=10")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#stock tbody tr")).to_have_count(OWN_COUNT - 10)

    page.get_by_label("Target days").fill("1")
    page.get_by_role("button", name="Update").click()

    first_row = page.locator("#stock tbody tr").first
    expect(first_row.locator("[data-name=Suggested] b")).to_have_text(f"${expected[0]['suggested_price']:,.0f}")
    expect(first_row.locator("[data-name=Margin]")).to_contain_text(f"${expected[0]['price'] - 2_000:,.0f}")
    expect(first_row).to_contain_text(HTML_INJECTION)
    expect(page.locator(".footnotes")).to_contain_text("reaches the target of 1 days")
    assert not has_horizontal_overflow(page)
    first_row.locator("a.name").click()
    page.get_by_text("Correct this listing").click()
    expect(page.locator("#corrections")).to_contain_text(f"correct exclude --listing {expected[0]['listing_id']}")


def test_listings_are_searched_and_offer_only_matching_values(sized_page, dealer_url):
    page = sized_page
    page.goto(f"{dealer_url}/listings")
    page.get_by_label("Search the listings").fill("CIVIC")
    page.keyboard.press("Enter")
    page.wait_for_url("**/listings?*search=CIVIC*")
    open_filters(page)
    expect(page.locator("select[name=make] option")).to_have_text(["Any", re.compile("Honda")])

    page.locator("select[name=make]").select_option("Honda")
    expect(page.locator("select[name=model] option")).to_have_text(["Any", re.compile("Civic")])
    page.get_by_label("Near").fill("Houston, TX")
    page.get_by_label("Within").fill("50")
    page.get_by_role("button", name="Show listings").click()

    expect(page.locator("summary")).to_contain_text("2 set")
    rows = page.locator("#listings tbody tr").all_inner_texts()
    assert rows
    assert all("Honda Civic" in row and "Houston" in row for row in rows)


def test_market_ranks_models_and_links_to_their_listings(sized_page, dealer_url, dealer_api):
    page = sized_page
    page.goto(f"{dealer_url}/market")

    fastest, slowest = (page.locator(f"#{name} td b").all_inner_texts() for name in ("fastest", "slowest"))
    assert max(map(int, fastest)) <= min(map(int, slowest))
    expect(page.locator("#price-index svg")).to_be_visible()
    expect(page.get_by_text("not proof of a sale")).to_have_count(1)
    assert not has_horizontal_overflow(page)
    page.get_by_label("Search the models").fill("camry")
    page.keyboard.press("Enter")
    expect(page.locator("#supply tbody tr")).to_have_count(1)
    active_count = page.locator("#supply tbody td").first.inner_text()
    page.locator("#supply tbody a").click()
    expect(page.locator("#listings tbody tr").first).to_contain_text("Toyota Camry")
    own_count = dealer_api.get("/api/stock", params={"search": "camry"}).json()["total"]
    expect(page.locator("#total")).to_have_text(f"{int(active_count) + own_count} listings.")


def test_typed_currency_selects_the_market_and_long_amounts_stay_whole(sized_page, dealer_url):
    page = sized_page
    page.goto(f"{dealer_url}/?market=US")

    page.get_by_label("A car in one line").fill("2020 Toyota Camry, 60,000 km, ₹15 crore")
    page.keyboard.press("Enter")

    expect(page.locator("#value")).to_contain_text("₹")
    expect(page.locator(".asked")).to_contain_text("₹150,000,000")
    expect(page.get_by_label("Market")).to_have_value("IN")
    assert page.evaluate(FIND_BROKEN_AMOUNTS_SCRIPT) == []
    assert not has_horizontal_overflow(page)
    page.get_by_role("link", name="Listings").click()
    expect(page.locator("#listings")).to_contain_text("₹")
    assert page.evaluate(FIND_BROKEN_AMOUNTS_SCRIPT) == []


def test_back_restores_the_header_and_the_lists(sized_page, dealer_url):
    page = sized_page
    page.goto(f"{dealer_url}/deals?market=US&make=toyota")
    open_filters(page)
    models = page.locator("select[name=model] option").all_inner_texts()
    page.locator("select[name=make]").select_option("Honda")
    page.get_by_label("Market").select_option("IN")
    page.wait_for_url("**/deals?market=IN")

    page.go_back()

    expect(page.locator("footer")).to_contain_text("in US")
    expect(page.get_by_label("Market")).to_have_value("US")
    expect(page.locator("select[name=make]")).to_have_value("Toyota")
    expect(page.locator("select[name=model] option")).to_have_text(models)


def test_picker_keeps_a_typed_car(sized_page, dealer_url):
    page = sized_page
    page.goto(f"{dealer_url}/?{urlencode({'market': 'US', 'car': f'{CAMRY}, automatic, sunroof, $9,000'})}")
    value = page.locator("#value").inner_text()

    page.get_by_text("Change the details").click()
    page.get_by_role("button", name="Value this car").click()

    page.wait_for_url("**/?*make=Toyota&model=Camry&trim=LE&year=2020&odometer=40000*equipment=sunroof*")
    expect(page.locator("#value")).to_have_text(value)
    expect(page.get_by_label("Price to rate")).to_have_value("9000")


@pytest.mark.parametrize(
    ("path", "kept_field", "invalid_field"),
    [
        ("/", {"car": CAMRY}, {"seen_at": "yesterday"}),
        ("/deals", {"make": "Honda"}, {"max_price": "cheap"}),
        ("/listings", {"search": "civic"}, {"near": "Nowhereville", "radius": "5"}),
        ("/stock", {"search": "ford"}, {"target_days": "0"}),
        ("/depreciation", {"model": "Toyota Camry"}, {"months": "-3"}),
    ],
)
def test_invalid_field_keeps_the_form(page, dealer_url, path, kept_field, invalid_field):
    page.set_viewport_size(PHONE)

    response = page.goto(f"{dealer_url}{path}?{urlencode(kept_field | invalid_field)}")

    assert response.status in (400, 422)
    expect(page.get_by_role("alert")).to_contain_text(next(iter(invalid_field.values())))
    for name, text in (kept_field | invalid_field).items():
        expect(page.locator(f"[name={name}]").first).to_have_value(text)


def test_batch_can_be_tried_from_the_reference(sized_page, dealer_url):
    sized_page.goto(f"{dealer_url}/docs")
    section = sized_page.locator("section", has_text="POST /api/values")

    section.get_by_text("Try it").click()
    section.get_by_role("button", name="Send").click()

    expect(section.locator("pre")).to_contain_text('"value_currency": "USD"')


def test_status_follows_the_settings_file(sized_page, dealer_url, dealer_cli):
    config_path = dealer_cli.directory / "carprice.toml"
    try:
        config_path.write_text('schedule = "04:00"\n[[search]]\nurl = "http://127.0.0.1:9/cars"\nname = "Vans"\n')
        sized_page.goto(f"{dealer_url}/status")
        expect(sized_page.locator("#steps li", has_text="Vans").locator(".badge")).to_have_text("waiting")
        expect(sized_page.locator("#problems")).to_contain_text("Changed since this server started: schedule")

        config_path.write_text("schedule = ")
        sized_page.reload()
        expect(sized_page.locator("#problems .badge")).to_have_text("invalid")
    finally:
        config_path.unlink()


def test_lists_work_without_javascript(browser, dealer_url):
    with browser.new_context(java_script_enabled=False, viewport=PHONE) as context:
        page = context.new_page()
        page.goto(f"{dealer_url}/listings")

        page.locator("select[name=make]").select_option("Honda")
        page.get_by_role("button", name="Show listings").click()
        page.locator("select[name=model]").select_option("Civic")
        page.get_by_role("button", name="Show listings").click()

        expect(page.locator("summary")).to_contain_text("2 set")
        assert all("Honda Civic" in name for name in page.locator("a.name").all_inner_texts() or [""])
