import numpy as np
import pytest

from carprice.pricing.smoothing import MAX_DAILY_STEP, MAX_LAG, SmoothedValues

IDS = np.arange(200, 0, -1)
CAR_HASHES = IDS.astype(np.uint64)


@pytest.fixture
def first_night():
    return SmoothedValues.create_empty().update(IDS, CAR_HASHES, np.full(len(IDS), 9.0), 0)


@pytest.mark.parametrize("change", [-1.0, -0.1, 0.03, 0.09, 0.5])
def test_lasting_change_of_one_listing_is_followed_in_seven_nights(first_night, change):
    estimates = 9 + change * (IDS == 7)
    smoothed = first_night
    for _ in range(7):
        smoothed = smoothed.update(IDS, CAR_HASHES, estimates, 1)
        assert np.abs(smoothed.lags).max() < MAX_LAG + 1e-6
    assert np.abs(smoothed.get_lags(IDS)).max() < 0.011


def test_market_shift_is_followed_at_once_and_noise_at_a_limited_rate(first_night):
    estimates = 9.2 + np.linspace(-0.08, 0.08, len(IDS))
    smoothed = first_night.update(IDS, CAR_HASHES, estimates, 1)
    assert np.abs(estimates + smoothed.get_lags(IDS) - 9.2).max() == pytest.approx(MAX_DAILY_STEP, abs=1e-5)


def test_changed_and_new_cars_are_not_smoothed(first_night):
    ids = np.where(IDS == 1, 999, IDS)
    smoothed = first_night.update(ids, CAR_HASHES + (IDS == 2), 9 + 0.05 * (IDS <= 3), 1)
    assert (smoothed.get_lags(np.array([999, 2, 3, 12_345])) != 0).tolist() == [False, False, True, False]
