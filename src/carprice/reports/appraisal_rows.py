"""Converts an appraisal to the text that the command and the page share, and to one flat row."""

from dataclasses import dataclass
from typing import Any

from carprice.core.amounts import format_distance, format_money
from carprice.reports.formatting import format_count
from carprice.services.appraisal import Appraisal, ResaleValue
from carprice.services.queries.listings import Listing


@dataclass(frozen=True)
class Figure:
    """One result of an appraisal. `text` is None if it is missing, and `detail` then gives the reason."""

    key: str
    label: str
    text: str | None
    detail: str


def format_car_details(appraisal: Appraisal) -> str:
    """Return the fields that were read besides the car's name."""
    car = appraisal.car
    details = [
        None if car.odometer_km is None else format_distance(car.odometer_km, car.market),
        car.fuel and car.fuel.replace("_", " "),
        car.transmission,
        car.drivetrain and car.drivetrain.upper(),
        car.condition,
        appraisal.vin and f"VIN {appraisal.vin}",
    ]
    return " · ".join(filter(None, details))


def build_figures(appraisal: Appraisal) -> list[Figure]:
    days = appraisal.days_to_sell
    days_detail = _format_sentence(appraisal.days_to_sell_reason or "expected, if advertised at the retail value")
    return [
        _build_offer_figure(appraisal),
        _build_value_figure("retail", appraisal.retail, appraisal.currency),
        _build_value_figure("wholesale", appraisal.wholesale, appraisal.currency),
        Figure("days", "Days to sell", None if days is None else str(days), days_detail),
    ]


def group_comparables(appraisal: Appraisal) -> dict[str, list[Listing]]:
    """Return the comparables of each value that has any, by heading."""
    values = {"Retail": appraisal.retail, "Wholesale": appraisal.wholesale}
    return {
        f"{label} comparables: {resale.price_kind} prices": resale.comparables
        for label, resale in values.items()
        if resale.comparables
    }


def build_flat_row(appraisal: Appraisal, *, nested: bool) -> dict[str, Any]:
    """Return the appraisal as one row. Its comparables are objects if `nested`, else listing IDs."""
    row = {name: getattr(appraisal.car, name) for name in ("market", "make", "model", "trim", "year", "odometer_km")}
    row |= {"vin": appraisal.vin, "currency": appraisal.currency, "as_of": appraisal.as_of}
    for prefix, resale in (("retail", appraisal.retail), ("wholesale", appraisal.wholesale)):
        row |= {f"{prefix}_{name}": cell for name, cell in vars(resale).items()}
        row[f"{prefix}_comparables"] = [
            vars(listing) if nested else listing.listing_id for listing in resale.comparables
        ]
    row |= {"days_to_sell": appraisal.days_to_sell, "days_to_sell_reason": appraisal.days_to_sell_reason}
    return row | {f"offer_{name}": cell for name, cell in vars(appraisal.offer).items()}


def _build_offer_figure(appraisal: Appraisal) -> Figure:
    offer = appraisal.offer
    if offer.amount is None:
        return Figure("offer", "Highest offer", None, _format_sentence(offer.reason))
    amount, resale_value, reconditioning, margin = (
        format_money(number, appraisal.currency)
        for number in (offer.amount, offer.resale_value, offer.reconditioning, offer.margin)
    )
    percentage = "" if offer.margin_percent is None else f" ({offer.margin_percent:g}%)"
    detail = f"{resale_value} {offer.basis} value − {reconditioning} reconditioning − {margin} margin{percentage}."
    return Figure("offer", "Highest offer", amount, detail)


def _build_value_figure(key: str, resale: ResaleValue, currency: str) -> Figure:
    label = f"{key.capitalize()} value"
    if resale.value is None:
        return Figure(key, label, None, _format_sentence(resale.reason))
    interval = f"{format_money(resale.low, currency)} to {format_money(resale.high, currency)}"
    prices = format_count(resale.comparable_count, f"comparable {resale.price_kind} price")
    return Figure(key, label, format_money(resale.value, currency), f"90% interval: {interval}. {prices}.")


def _format_sentence(clause: str | None) -> str:
    return f"{clause[0].upper()}{clause[1:].rstrip('.')}." if clause else ""
