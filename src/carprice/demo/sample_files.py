"""Formats synthetic ads as the files of dealers, a marketplace, an auction and a newspaper."""

import textwrap

import pandas as pd

from carprice.demo.synthetic_market import format_numbers, format_titles

_AD_TEMPLATES = (
    "{year} {make} {model} {trim}, {transmission_name}, {miles:,} miles, one owner, ${price:,}. Call {phone}",
    "'{short_year} {uppercase_name} {trim}, {transmission_name}, {thousands}K mi, runs great, ${price:,} obo. {phone}",
    "{uppercase_name} {year} {trim}, {miles:,} mi., new tires, was ${old_price:,} now ${price:,}. {phone}",
)
_COLUMN_WIDTH = 44


def build_dealer_export(ads: pd.DataFrame) -> pd.DataFrame:
    """Return `ads` with the headers and cell formats of a dealer's inventory file."""
    return pd.DataFrame(
        {
            "Stock #": "S" + (10_000 + ads["ad"]).astype(str),
            "VIN": ads["vin"],
            "Vehicle": format_titles(ads),
            "Odometer": format_numbers(ads["miles"], "{:,} mi"),
            "Engine": format_numbers(ads["litres"], "{}L"),
            "Fuel": ads["fuel"],
            "Transmission": ads["transmission"],
            "Body": ads["body"],
            "Colour": ads["colour"],
            "City": ads["city"],
            "State": ads["region"],
            "Seller type": ads["seller_type"],
            "Price": format_numbers(ads["price"], "${:,}"),
        }
    )


def build_stock_export(cars: pd.DataFrame) -> pd.DataFrame:
    """Return the user's own `cars` as an inventory file with costs."""
    return build_dealer_export(cars).assign(
        **{
            "Stock date": cars["stocked"],
            "Cost": format_numbers(cars["cost"], "${:,}"),
            "Reconditioning": format_numbers(cars["reconditioning"], "${:,}"),
        }
    )


def build_log_export(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the `rows` of an ad log as a marketplace's file."""
    export = build_dealer_export(rows).rename(columns={"Stock #": "Ad ID"})
    return export.assign(**{"Scraped at": rows["seen"], "Status": rows["status"]})


def build_auction_export(cars: pd.DataFrame) -> pd.DataFrame:
    """Return `cars` as an auction's results."""
    return build_dealer_export(cars).drop(columns=["Stock #", "Seller type"]).assign(**{"Sale date": cars["seen"]})


def format_classified_ads(ads: pd.DataFrame) -> str:
    """Return `ads` as a newspaper column, followed by one wanted ad. The phone numbers are reserved for fiction."""
    ad_texts = [
        _AD_TEMPLATES[index % len(_AD_TEMPLATES)].format_map(
            ad
            | {
                "short_year": f"{ad['year'] % 100:02}",
                "uppercase_name": f"{ad['make']} {ad['model']}".upper(),
                "transmission_name": ad["transmission"].lower(),
                "thousands": round(ad["miles"] / 1000),
                "old_price": ad["price"] + 900,
                "phone": f"202-555-01{index % 100:02}",
            }
        )
        for index, ad in enumerate(ads.to_dict("records"))
    ]
    ad_texts.append("WANTED: any old pickup, running or not. Cash waiting. 202-555-0199")
    wrapped_texts = (textwrap.fill(ad, _COLUMN_WIDTH, break_on_hyphens=False) for ad in ad_texts)
    return "\n\n".join(["CARS FOR SALE", *wrapped_texts]) + "\n"
