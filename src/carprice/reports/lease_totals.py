"""Formats the totals of a lease book for the terminal."""

from typing import Any

from carprice.reports.formatting import format_count, format_integer


def format_lease_totals(totals: list[dict[str, Any]]) -> list[str]:
    """Return the lines that describe `totals`, the result of `compute_lease_totals`."""
    return [line for row in totals for line in _format_currency_totals(row)]


def _format_currency_totals(totals: dict[str, Any]) -> list[str]:
    if totals["currency"] is None:
        return [f"In no total: {format_count(totals['leases'], 'row')} without a car of a valued market."]
    numbers = {name: format_integer(number) for name, number in totals.items() if isinstance(number, int)}
    lines = [
        f"Totals in {totals['currency']}: {format_count(totals['leases'], 'lease')}, "
        f"{numbers['leases_without_residual']} without a residual value."
    ]
    if projected_count := totals["leases"] - totals["leases_without_residual"]:
        lines.append(
            f"  Residual value of {format_count(projected_count, 'lease')}: {numbers['residual']} "
            f"(sum of lows {numbers['residual_low']}, of highs {numbers['residual_high']}). "
            f"Value today: {numbers['value']}."
        )
    if listed_count := totals.get("leases_with_list_price"):
        lines.append(
            f"  List price of {format_count(listed_count, 'lease')}: {numbers['list_price']}. "
            f"Their residual value is {totals['residual_percent_of_list']:g}% of it."
        )
    if compared_count := totals.get("leases_with_exposure"):
        lines += [
            f"  Contract residual of {format_count(compared_count, 'lease')}: {numbers['residual_contract']}.",
            f"  Exposure (contract minus residual value): {numbers['exposure']} net, "
            f"{numbers['exposure_at_loss']} on {format_count(totals['leases_at_loss'], 'lease')} at a loss.",
        ]
    uncompared_amount = totals.get("residual_contract_not_compared")
    if uncompared_amount or (compared_count and compared_count < totals["leases"]):
        amount = (
            f", with contract residuals of {numbers['residual_contract_not_compared']}" if uncompared_amount else ""
        )
        uncompared_count = totals["leases"] - totals["leases_with_exposure"]
        lines.append(f"  No exposure for {format_count(uncompared_count, 'lease')}{amount}: see exposure_reason.")
    return lines
