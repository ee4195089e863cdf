import re

import pytest
from playwright.sync_api import expect

from tests.conftest import CommandLine
from tests.support.browser import DESKTOP, PHONE, has_horizontal_overflow
from tests.support.trained_database import HTML_INJECTION, serve_pages

CAMRY = "2020 Toyota Camry LE"


@pytest.fixture(scope="module")
def base_url(appraisal_settings, tmp_path_factory):
    with serve_pages(CommandLine(tmp_path_factory.mktemp("serve"), appraisal_settings)) as url:
        yield url


def submit_form(page, car=CAMRY, margin="12%"):
    for label, text in {"Car or VIN": car, "Odometer": "40,000", "Reconditioning": "$800", "Margin": margin}.items():
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Appraise").click()


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE])
def test_page_shows_the_figures_of_the_api(page, base_url, viewport):
    parameters = {"car": f"{CAMRY}, 40,000 miles", "reconditioning": "800", "margin": "12%"}
    expected = page.request.get(f"{base_url}/api/appraisal", params=parameters).json()
    page.set_viewport_size(viewport)
    page.goto(base_url)

    page.get_by_role("link", name="Appraise").click()
    submit_form(page)

    expect(page.locator("#offer b")).to_have_text(f"${expected['offer']['amount']:,}")
    expect(page.locator("#offer b")).to_be_in_viewport()
    expect(page.locator("#retail b")).to_have_text(f"${expected['retail']['value']:,}")
    expect(page.locator("#wholesale b")).to_have_text(f"${expected['wholesale']['value']:,}")
    expect(page.locator("#days b")).to_have_text(str(expected["days_to_sell"]))
    expect(page.locator(".appraisal-comparables li", has_text="mi ·")).to_have_count(10)
    assert not has_horizontal_overflow(page)


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_appraisal_prints_on_one_page_without_the_form(page, base_url, paper):
    page.goto(f"{base_url}/appraise")
    submit_form(page, "2020 Toyota Camry xyzzy, $15,000")
    expect(page.locator(".caveat").nth(2)).to_be_visible()

    assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1
    page.emulate_media(media="print")
    expect(page.get_by_role("button", name="Appraise")).to_be_hidden()
    expect(page.locator("#offer")).to_be_visible()


@pytest.mark.parametrize("margin", ["12", "120%", HTML_INJECTION])
def test_invalid_field_keeps_the_form_and_the_car(page, base_url, margin):
    page.set_viewport_size(PHONE)
    page.goto(f"{base_url}/appraise")

    submit_form(page, margin=margin)

    expect(page.get_by_role("alert")).to_contain_text(f'Invalid margin "{margin}"')
    expect(page.get_by_label("Margin")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Margin")).to_have_value(margin)
    expect(page.get_by_label("Car or VIN")).to_have_value(CAMRY)
    assert not has_horizontal_overflow(page)


@pytest.mark.parametrize(
    "parameters", [{"margin": "1" * 501}, {"market": "XYZ"}, {"market": "DE"}, {"colour": "red"}, {"odometer": "many"}]
)
def test_invalid_parameter_keeps_the_form_and_is_an_api_error(page, base_url, parameters):
    parameters = {"car": CAMRY, "market": "US"} | parameters

    response = page.request.get(f"{base_url}/appraise", params=parameters)

    assert response.status == 400
    assert f'value="{CAMRY}"' in response.text()
    assert page.request.get(f"{base_url}/api/appraisal", params=parameters).status in (400, 422)


def test_auction_only_market_shows_no_retail_value_and_its_own_unit(page, base_url):
    page.goto(f"{base_url}/appraise?market=CA")

    submit_form(page)

    expect(page.locator("#retail")).to_contain_text("too few asking prices")
    expect(page.locator("#offer")).to_contain_text("wholesale value")
    expect(page.locator(".appraisal")).to_contain_text("40,000 km")
