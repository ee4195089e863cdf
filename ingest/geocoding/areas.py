"""Parses the circular area of a radius filter."""

import re
from dataclasses import dataclass

import numpy as np

from carprice.core.errors import CarpriceError
from carprice.ingest.geocoding.gazetteer import load_gazetteer

# For `listings l`. The bound on the latitude spares most rows the function call: a degree is over 111 km.
IS_IN_AREA_SQL = """abs(l.latitude - :area_latitude) <= :area_radius_km / 111.0
    AND distance_km(l.latitude, l.longitude, :area_latitude, :area_longitude) <= :area_radius_km"""
EARTH_DIAMETER_KM = 12_742
KM_PER_DEGREE = 111  # of latitude, rounded down
MAX_RADIUS_KM = 20_000
MAX_LISTED_TOWNS = 3
_COORDINATES = re.compile(r"\s*([-+]?\d+(?:\.\d+)?)\s*[, ]\s*([-+]?\d+(?:\.\d+)?)\s*")


@dataclass(frozen=True)
class Area:
    latitude: float
    longitude: float
    radius_km: float

    def get_parameters(self) -> dict[str, float]:
        """Return the parameters of IS_IN_AREA_SQL."""
        return {f"area_{name}": value for name, value in vars(self).items()}

    def contains_points(self, latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
        """Return IS_IN_AREA_SQL for arrays of shape (n_points,), in degrees. NaN is outside."""
        is_inside = np.abs(latitudes - self.latitude) <= self.radius_km / KM_PER_DEGREE
        center = np.radians(self.latitude)
        north = np.radians(latitudes[is_inside])
        east = np.radians(longitudes[is_inside] - self.longitude)
        haversine = np.sin((north - center) / 2) ** 2 + np.cos(center) * np.cos(north) * np.sin(east / 2) ** 2
        is_inside[is_inside.copy()] = haversine <= np.sin(self.radius_km / EARTH_DIAMETER_KM) ** 2
        return is_inside


def parse_area(near: str | None, radius: float | None, market: str, km_per_unit: float = 1) -> Area | None:
    """Return the area within `radius` of `near`, a town of `market` or "latitude, longitude". None if both are None."""
    if near is None and radius is None:
        return None
    if near is None or radius is None:
        raise CarpriceError("near and radius must be given together.")
    if not 0 < radius * km_per_unit <= MAX_RADIUS_KM:
        raise CarpriceError(f"radius must be above 0 and at most {MAX_RADIUS_KM / km_per_unit:,.0f}, got {radius:g}.")
    return Area(*_find_center(near, market), radius * km_per_unit)


def _find_center(near: str, market: str) -> tuple[float, float]:
    if match := _COORDINATES.fullmatch(near):
        latitude, longitude = map(float, match.groups())
        if abs(latitude) > 90 or abs(longitude) > 180:
            raise CarpriceError(f'near must have a latitude within ±90 and a longitude within ±180, got "{near}".')
        return latitude, longitude
    towns = load_gazetteer(market).find_towns(near)
    if not towns:
        raise CarpriceError(f'near must be a town in {market} or coordinates such as "47.37, 8.55", got "{near}".')
    if len(towns) > 1:
        examples = " or ".join(f'"{town.latitude:.2f}, {town.longitude:.2f}"' for town in towns[:MAX_LISTED_TOWNS])
        raise CarpriceError(
            f'near "{near}" matches {len(towns)} towns in {market}. '
            f"Add the region after a comma, or give coordinates (largest town first): {examples}."
        )
    return towns[0].latitude, towns[0].longitude
