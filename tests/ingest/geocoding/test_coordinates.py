from datetime import date

import pytest

from carprice.config.import_options import ImportOptions
from carprice.core.errors import CarpriceError
from carprice.ingest.geocoding.areas import parse_area
from carprice.ingest.geocoding.gazetteer import load_gazetteer
from carprice.jobs.import_file import import_file


@pytest.mark.parametrize(
    ("market", "name", "region", "expected_point"),
    [
        ("US", "Springfield", "IL", (39.8, -89.6)),
        ("US", "portland, maine", None, (43.7, -70.3)),
        ("US", "Austin TX 78701", None, (30.3, -97.7)),
        ("US", "Saint Louis", "Missouri", (38.6, -90.2)),
        ("DE", "München", "Bayern", (48.1, 11.6)),
        ("DE", "Koeln", "NRW", (50.9, 7.0)),
        ("CH", "8001 Zurich", None, (47.4, 8.5)),
        ("CA", "London", "Ontario", (43.0, -81.2)),
        ("AU", "Perth", "WA", (-32.0, 115.9)),
        ("IN", "Bangalore", None, (13.0, 77.6)),
    ],
)
def test_town_is_found_as_people_write_it(market, name, region, expected_point):
    (town,) = load_gazetteer(market).find_towns(name, region)

    assert town[:2] == pytest.approx(expected_point, abs=0.1)


@pytest.mark.parametrize(
    ("near", "radius", "expected_message"),
    [
        ("Springfield", 50, r"matches \d+ towns"),
        ("Paris, France", 50, "must be a town in US"),
        ("Seattle, FL", 50, "must be a town in US"),
        ("", 50, "must be a town in US"),
        ("97.7, 30.2", 50, "latitude within"),
        ("Austin, TX", None, "together"),
        ("Austin, TX", -5, "above 0"),
    ],
)
def test_invalid_area_is_an_error(near, radius, expected_message):
    with pytest.raises(CarpriceError, match=expected_message):
        parse_area(near, radius, "US")


def test_import_stores_coordinates(engine, query, tmp_path):
    path = tmp_path / "cars.csv"
    rows = """stock number,make,model,year,odometer,price,seller type,city,state,lat,lng
A1,Ford,Focus,2015,61000,9000,dealer,Austin,TX,30.31234,-97.71234
A2,Ford,Fusion,2016,52000,11000,private,Austin,TX,30.31234,-97.71234
A3,Ford,Escape,2017,43000,13000,private,Dallas,TX,0,0
A4,Ford,Edge,2018,34000,15000,dealer,Springfield,,,
"""

    def import_points(text, day):
        path.write_text(text)
        import_file(engine, path, ImportOptions(market="US", as_of=date(2024, 5, day)))
        return [(ad["latitude"], ad["longitude"]) for ad in query("SELECT * FROM listings ORDER BY year")]

    dealer, private, town, ambiguous = import_points(rows, 1)

    assert dealer == pytest.approx((30.31234, -97.71234))
    assert private == pytest.approx((30.3, -97.7))
    assert query("SELECT extras->>'lat' AS lat FROM ads WHERE year = 2016") == [{"lat": "30.3"}]
    assert town == pytest.approx((32.8, -96.8), abs=0.05)
    assert ambiguous == (None, None)
    assert import_points(rows.replace("Dallas", "Xyzzyville"), 2) == [dealer, private, (None, None), (None, None)]


def test_distance_function(query):
    (row,) = query("SELECT distance_km(51.507, -0.128, 48.857, 2.352) AS km, distance_km(NULL, 0, 0, 0) AS unknown")

    assert row == {"km": pytest.approx(344, abs=1), "unknown": None}
