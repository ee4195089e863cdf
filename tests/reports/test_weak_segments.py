from types import SimpleNamespace

import pandas as pd
from jinja2 import Environment, PackageLoader

from carprice.reports.evaluation_html import TEMPLATE_FILTERS
from carprice.reports.formatting import format_year_and_odometer

# The overall error is 10%.
MAKES = {"Common": (0.09, 900), "Slightly worse": (0.12, 900), "Weak": (0.16, 80), "Unlucky": (0.15, 12)}


def test_report_marks_only_the_makes_that_are_worse_beyond_chance():
    makes = pd.DataFrame(MAKES, ["error", "valued"]).T.assign(cars=1, miss=0.0, bias=0.0, coverage=0.9)
    evaluation = SimpleNamespace(
        breakdowns={"make": makes, "price band": makes[:1], "age": makes[:1]},
        scores={"score": {"error": 0.1}},
        holdout_scenarios=pd.DataFrame({"cars": []}),
    )
    environment = Environment(loader=PackageLoader("carprice.reports"))
    environment.filters |= TEMPLATE_FILTERS

    html = environment.get_template("segments.html").render(evaluation=evaluation, currency="USD")

    assert [make for make in MAKES if f'{make} <span class="weak">' in html] == ["Weak"]


def test_report_gives_distances_in_the_markets_unit():
    car = SimpleNamespace(year=2020.0, odometer_km=16_093.0)

    assert format_year_and_odometer(car, "US") == "2020, 10,000\N{NO-BREAK SPACE}mi"
    assert format_year_and_odometer(car, "DE") == "2020, 16,093\N{NO-BREAK SPACE}km"
