import re

import pytest

from tests.conftest import CommandLine
from tests.support.browser import (
    DESKTOP,
    PHONE,
    has_horizontal_overflow,
)
from tests.support.synthetic_listings import concat_frames, generate_market

HTML_INJECTION = "<img src=x onerror=alert(1)></svg><script>alert(2)</script>"
COLUMNS = ["title", "make", "model", "year", "odometer_km", "price"]


@pytest.fixture(scope="module")
def populated_cli(settings_factory, tmp_path_factory):
    """Import a small market with a duplicate, a placeholder, a motorcycle and an outlier, and a market of five ads."""
    carprice = CommandLine(tmp_path_factory.mktemp("work"), settings_factory())
    cars = generate_market(60).assign(title=lambda cars: cars["make"] + " " + cars["model"])[COLUMNS]
    cars.loc[0, ["title", "price"]] = f"{cars.at[0, 'title']} {HTML_INJECTION}", cars.at[0, "price"] * 6
    cars.loc[1, "price"] = 1
    motorcycle = cars[2:3].assign(title="Harley-Davidson Sportster", make="Harley-Davidson", model="Sportster")
    rows = concat_frames(cars, cars[3:4], motorcycle).astype({"year": int, "odometer_km": int, "price": int})
    rows.to_csv(carprice.directory / "cars.csv", index=False)
    rows[10:15].to_csv(carprice.directory / "few.csv", index=False)
    carprice("import", "cars.csv", "--market", "DE", "--as-of", "2025-06-30", "--source", HTML_INJECTION)
    carprice("import", "few.csv", "--market", "CH", "--as-of", "2025-06-30")
    return carprice


@pytest.fixture(scope="module")
def evaluate_output(populated_cli):
    return populated_cli("evaluate").stdout


def test_the_summary_has_each_markets_scores_and_report_path(evaluate_output):
    assert (
        "held-out cars of 60 listings scored" in evaluate_output
        and "MAE" in evaluate_output
        and " EUR" in evaluate_output
    )
    assert re.search(r"9\d% of the squared error comes from (1 price|2 prices) rated suspect", evaluate_output)
    assert "Residual values were not backtested: it takes 200 prices" in evaluate_output
    assert "CH: 5 listings, not scored: too few prices" in evaluate_output
    assert "Report: carprice-report-DE.html" in evaluate_output and "Report: carprice-report-CH.html" in evaluate_output


@pytest.mark.parametrize("viewport_size", [DESKTOP, PHONE])
def test_the_report_is_self_contained_fits_the_screen_and_escapes_ad_text(
    populated_cli,
    evaluate_output,
    page,
    viewport_size,
):
    page.set_viewport_size(viewport_size)
    page.goto((populated_cli.directory / "carprice-report-DE.html").as_uri())
    assert not has_horizontal_overflow(page)
    assert page.locator("script, img, link, iframe").count() == 0
    assert page.locator("figure > svg").count() == 9
    assert HTML_INJECTION in page.locator("header").inner_text()
    assert HTML_INJECTION in page.locator("h3:text('The largest errors') + div tbody tr").first.inner_text()
    assert not {"nan", "nan%", "inf"} & set(page.locator("body").inner_text().casefold().split())


def test_the_report_accounts_for_every_row(populated_cli, evaluate_output, page):
    page.goto((populated_cli.directory / "carprice-report-DE.html").as_uri())
    counts = page.locator("h3:text('From rows to prices') + table td").all_inner_texts()
    assert counts == ["62", "−1", "−1", "60", "0", "60", "−1", "59"]
    assert "it is a motorcycle" in page.locator("main").inner_text()


def test_the_report_of_a_small_market_states_why_it_has_no_scores(populated_cli, page):
    populated_cli("evaluate", "--market", "ch", "--output", "new/swiss.html")
    page.goto((populated_cli.directory / "new" / "swiss.html").as_uri())
    assert "too few prices" in page.locator(".warning").inner_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--market", "FR"], "no listings in FR"),
        (["--output", "both.html"], "Give --market, or a directory"),
        (["--output", "cars.csv"], "a report is HTML"),
        (["--output", "cars.csv/reports"], "Cannot create the --output directory"),
    ],
)
def test_invalid_options_fail_before_the_evaluation(populated_cli, arguments, expected_message):
    assert expected_message in populated_cli.run_expecting_error("evaluate", *arguments)
