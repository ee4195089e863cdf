import numpy as np
import pytest

from carprice.pricing.features.preprocessor import Preprocessor
from carprice.pricing.features.trim_words import TrimVocabulary
from carprice.pricing.input_frame import to_day
from tests.support.synthetic_listings import DAY, concat_frames, generate_market

MARKET = generate_market(600)


def extract_features(market, **values):
    """Return the features of the first car of MARKET with `values`, by a preprocessor fitted on `market`."""
    initial = Preprocessor(to_day(DAY.date()), ["asking"], {}, False, TrimVocabulary.fit(market), [])
    preprocessor, _ = initial.fit_transform(market, np.arange(len(market)))
    return preprocessor.transform(MARKET[:1].assign(**values))


@pytest.mark.parametrize(
    ("factor", "source", "is_dropped"),
    [(2.5, "site", False), (0.5, "site", False), (10, "site", True), (0.1, "site", True), (10, None, False)],
)
def test_power_far_from_its_models_is_missing_in_an_ad(factor, source, is_dropped):
    power_kw = factor * MARKET["power_kw"][0]
    market = concat_frames(MARKET, MARKET[:1].assign(power_kw=power_kw))
    features = extract_features(market, power_kw=power_kw, source=source)
    assert np.isnan(features.numeric["power_kw"][0]) == is_dropped
    assert features.categorical["power_kw|of model"].build_matrix().nnz == (not is_dropped)


@pytest.mark.parametrize(("odometer_km", "is_dropped"), [(150_000, True), (20, False)])
def test_future_year_is_missing_only_where_most_such_cars_are_worn(odometer_km, is_dropped):
    worn_cars = MARKET[:20].assign(year=DAY.year, odometer_km=150_000)
    market = concat_frames(MARKET, worn_cars, MARKET[:20].assign(year=DAY.year + 1, odometer_km=odometer_km))
    features = extract_features(market, year=DAY.year + 1, odometer_km=5_000)
    assert np.isnan(features.registration_day[0]) == is_dropped


@pytest.mark.parametrize(
    ("low_reading_count", "year", "is_dropped"), [(30, 2013, True), (30, 2023, False), (2, 2013, False)]
)
def test_low_odometer_of_an_old_car_is_missing_only_where_it_is_common(low_reading_count, year, is_dropped):
    market = concat_frames(MARKET, MARKET[:low_reading_count].assign(year=2012, odometer_km=5_000))
    features = extract_features(market, year=year, odometer_km=5_000)
    assert np.isnan(features.numeric["odometer_km"][0]) == is_dropped


def test_version_year_follows_the_engine_and_not_the_cars_own_year():
    market = MARKET.assign(power_kw=np.where(MARKET["year"] < 2018, 100, 110))
    version_years = {
        (power_kw, year): 1970 + extract_features(market, power_kw=power_kw, year=year).numeric["power_kw|year"][0]
        for power_kw, year in [(100, 2017), (110, 2017), (110, np.nan)]
    }
    assert 2014 < version_years[100, 2017] < 2017
    assert 2019 < version_years[110, 2017] < 2022
    assert version_years[110, np.nan] == version_years[110, 2017]
