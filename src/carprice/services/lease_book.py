"""Compares the residual values of a batch with its list prices and contract residuals, and totals them."""

from typing import Any

import numpy as np
import pandas as pd

from carprice.ingest.cleaning.lease_amounts import CONTRACT_RESIDUAL, LIST_PRICE
from carprice.services.valuation import ValuationBatch

COMPARISON_COLUMNS = ["residual_percent_of_list", "residual_contract", "exposure", "exposure_reason"]
_RESIDUAL_COLUMNS = {"residual": "value", "residual_low": "low", "residual_high": "high"}
# A list price under this share of the current value is a placeholder, or has a scale that its header omits.
_MIN_LIST_PRICE_SHARE = 0.1


def has_contract_amounts(batch: ValuationBatch) -> bool:
    """Whether the input has a column of list prices or of contract residuals."""
    return LIST_PRICE in batch.input.cars


def _compare_leases(batch: ValuationBatch) -> pd.DataFrame:
    """Return each input row's `currency`, `value`, residual values, `list_price` and COMPARISON_COLUMNS.

    Every amount is in `currency`. `exposure` is the contract residual minus the residual value, so a loss is positive.
    """
    suffixes = ("", "_currency", "_problem")
    names = ["market", *(f"{field}{suffix}" for field in (LIST_PRICE, CONTRACT_RESIDUAL) for suffix in suffixes)]
    cars = batch.input.cars.set_index("line").reindex(batch.input.lines, columns=names).reset_index(drop=True)
    market_currencies = {code: market.currency for code, market in batch.markets.with_model.items()}
    value_currencies = pd.Series([result.value_currency for result in batch.results], dtype=object)
    leases = pd.DataFrame(
        {
            "currency": value_currencies.fillna(cars["market"].astype(object).map(market_currencies)),
            "value": np.array([result.value for result in batch.results], float),
        }
    )
    for name, attribute in _RESIDUAL_COLUMNS.items():
        leases[name] = np.array([getattr(result.residual, attribute, None) for result in batch.results], float)

    list_price, list_problems = _select_comparable_amounts(cars, LIST_PRICE, leases["currency"])
    contract, contract_problems = _select_comparable_amounts(cars, CONTRACT_RESIDUAL, leases["currency"])
    is_implausible = list_price < _MIN_LIST_PRICE_SHARE * leases["value"]
    list_problems[is_implausible] = f"its list price is under {_MIN_LIST_PRICE_SHARE:.0%} of its value"
    # The contract residual may be a percentage of that list price, or share its scale.
    contract = contract.mask(is_implausible & (contract <= list_price))
    list_price = list_price.where(~is_implausible & (list_price > 0))

    reasons = contract_problems.fillna(list_problems)
    if cars[CONTRACT_RESIDUAL].notna().any():
        reasons = reasons.mask(reasons.isna() & contract.isna(), "it has no contract residual")
    return leases.assign(
        list_price=list_price,
        residual_percent_of_list=(100 * leases["residual"] / list_price).round(1),
        residual_contract=contract.round(),
        exposure=contract.round() - leases["residual"],
        exposure_reason=reasons.mask(leases["residual"].isna(), "it has no residual value"),
    )


def compute_lease_totals(batch: ValuationBatch) -> list[dict[str, Any]]:
    """Return the totals of each currency. Input rows without a valued market have the currency None.

    Each total covers only the leases that its count includes, so a ratio or difference compares the same cars.
    """
    groups = _compare_leases(batch).groupby("currency", dropna=False)
    rows = [{"currency": currency, **_sum_leases(leases, has_contract_amounts(batch))} for currency, leases in groups]
    return _convert_to_objects(pd.DataFrame(rows)).to_dict("records")


def build_comparison_rows(batch: ValuationBatch) -> list[list[Any]]:
    """Return the COMPARISON_COLUMNS of each input row."""
    return _convert_to_objects(_compare_leases(batch)[COMPARISON_COLUMNS]).to_numpy().tolist()


def _convert_to_objects(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` as Python objects, with whole amounts as integers and None for null."""
    dtypes = {name: "Int64" for name in frame.select_dtypes(float) if name != "residual_percent_of_list"}
    return frame.astype(dtypes).astype(object).where(frame.notna(), None)


def _select_comparable_amounts(cars: pd.DataFrame, field: str, currencies: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the amounts of `field` that are in `currencies`, and the problem of each other amount."""
    amounts = cars[field].astype(float)
    amount_currencies = cars[f"{field}_currency"].astype(object)
    is_foreign = amounts.notna() & (amount_currencies != currencies)
    problems = cars[f"{field}_problem"].astype(object)
    problems[is_foreign] = [
        f"its {field.replace('_', ' ')} is in {amount_currency}, and its value in {currency}"
        for amount_currency, currency in zip(amount_currencies[is_foreign], currencies[is_foreign], strict=True)
    ]
    return amounts.mask(is_foreign), problems


def _sum_leases(leases: pd.DataFrame, includes_contracts: bool) -> dict[str, float]:
    projected = leases.dropna(subset="residual")
    totals = {
        "leases": len(leases),
        "leases_without_residual": len(leases) - len(projected),
        **projected[["value", *_RESIDUAL_COLUMNS]].sum(min_count=1),
    }
    if not includes_contracts:
        return totals
    listed = projected.dropna(subset="list_price")
    list_price = listed["list_price"].sum(min_count=1)
    compared = projected.dropna(subset="exposure")
    return totals | {
        "leases_with_list_price": len(listed),
        "list_price": np.round(list_price),
        "residual_percent_of_list": round(100 * listed["residual"].sum() / list_price, 1),
        "leases_with_exposure": len(compared),
        "residual_contract": compared["residual_contract"].sum(min_count=1),
        "exposure": compared["exposure"].sum(min_count=1),
        "leases_at_loss": int((compared["exposure"] > 0).sum()),
        "exposure_at_loss": compared["exposure"].clip(lower=0).sum(min_count=1),
        "residual_contract_not_compared": leases.loc[leases["exposure"].isna(), "residual_contract"].sum(),
    }
