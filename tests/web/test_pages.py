"""The page in a real browser. Its `page` fails a test on any dialog, script error or request to another host."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, has_horizontal_overflow
from tests.support.trained_database import HTML_INJECTION

CAMRY = "2020 Toyota Camry LE, 40,000 miles"


def test_typed_car_shows_value_attributions_comparables_and_outlook(page, server_url):
    expected = page.request.get(f"{server_url}/api/value", params={"car": CAMRY}).json()
    page.goto(server_url)

    page.get_by_label("A car in one line").fill(f"{CAMRY}, ${round(expected['high'] * 1.05):,}")
    page.keyboard.press("Enter")

    expect(page.locator("#value")).to_have_text(f"${expected['value']:,}")
    expect(page.locator("h1")).to_have_text("2020 Toyota Camry LE")
    expect(page.locator("#interval")).to_contain_text(f"${expected['low']:,} to ${expected['high']:,}")
    expect(page.locator(".asked .badge")).to_have_text("overpriced")
    expect(page.locator("#parts .total td")).to_have_text(f"${expected['value']:,}")
    assert page.locator("#comparables svg circle").count() > 10
    expect(page.locator("#outlook figure svg")).to_be_visible()
    default_residual = page.locator("#outlook td b").last.inner_text()
    page.get_by_label("Miles a year").fill("30000")
    page.get_by_role("button", name="Redraw").click()
    expect(page.locator("#outlook td b").last).not_to_have_text(default_residual)
    page.locator("#nearest a").first.click()
    expect(page.locator("#history li")).to_have_count(2)


def test_car_can_be_picked_on_a_phone(page, server_url):
    expected = page.request.get(f"{server_url}/api/value", params={"car": "2019 Honda Civic, 50,000 miles"}).json()
    page.set_viewport_size(PHONE)
    page.goto(server_url)

    page.get_by_text("Or pick a make and model").click()
    page.locator("select[name=make]").select_option("Honda")
    page.locator("select[name=model]").select_option("Civic")
    page.get_by_label("Year").fill("2019")
    page.get_by_label("Odometer").fill("50000")
    page.get_by_role("button", name="Value this car").click()

    expect(page.locator("#value")).to_have_text(f"${expected['value']:,}")
    expect(page.locator("#value")).to_be_in_viewport()


def test_deal_filters_narrow_the_list(page, server_url):
    page.goto(f"{server_url}/deals")

    page.locator("select[name=make]").select_option("Honda")
    page.get_by_role("button", name="Show deals").click()

    expect(page.locator("summary")).to_contain_text("1 set")
    rows = page.locator(".deals li").all_inner_texts()
    assert rows
    assert all("Honda" in row and "10 days on the market" in row and "cut from $" in row for row in rows)
    page.get_by_label("Price up to").fill("1")
    page.get_by_role("button", name="Show deals").click()
    expect(page.get_by_text("No good deal fits")).to_be_visible()


def test_html_in_ad_text_is_not_interpreted(page, server_url):
    def is_rendered_as_text():
        expect(page.locator("main")).to_contain_text(HTML_INJECTION)
        return not page.locator("main img, main script, a[href^=javascript]").count() and not has_horizontal_overflow(
            page
        )

    page.set_viewport_size(PHONE)
    page.goto(f"{server_url}/deals")
    assert is_rendered_as_text()
    page.locator(".deals a").first.click()
    expect(page.locator("#title")).to_have_text(f"“{HTML_INJECTION}”")
    assert is_rendered_as_text()
    for path in (
        "/status",
        f"/depreciation?{urlencode({'model': HTML_INJECTION})}",
        f"/?{urlencode({'market': HTML_INJECTION})}",
    ):
        page.goto(server_url + path)
        assert is_rendered_as_text()
    page.goto(f"{server_url}/?{urlencode({'car': f'{CAMRY} {HTML_INJECTION}'})}")
    expect(page.get_by_label("A car in one line")).to_have_value(f"{CAMRY} {HTML_INJECTION}")
    assert not page.locator("main img, main script").count()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (f"/?car={CAMRY}", "What raises and lowers the value"),
        ("/?car=banana", "No value: it names no car"),
        ("/depreciation?model=Toyota Camry&model=Honda Civic&months=36", "Residual value, at"),
        ("/depreciation?model=Fiat Panda", "a curve takes 25 cars"),
        ("/status", "healthy"),
        ("/docs", "POST /api/values"),
        ("/listings/99999", "no listing 99999"),
    ],
)
def test_every_page_fits_a_phone(page, server_url, path, text):
    page.set_viewport_size(PHONE)

    page.goto(server_url + path)

    expect(page.locator("main")).to_contain_text(text)
    assert not has_horizontal_overflow(page)
