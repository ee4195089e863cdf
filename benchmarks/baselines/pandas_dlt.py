"""The import baseline: cleans one file of known layout with pandas, and merges it into PostgreSQL with dlt.

It uses dlt's fastest path into PostgreSQL, data frames loaded as CSV, and does no duplicate matching.
"""

import sys
from tempfile import TemporaryDirectory

import dlt
import pandas as pd

MAKE_ALIASES = {"Chevy": "Chevrolet", "Vw": "Volkswagen", "Mercedes": "Mercedes-Benz", "Bmw": "BMW", "Gmc": "GMC"}
FUELS = {"gasoline": "petrol", "diesel": "diesel", "hybrid": "hybrid", "electric": "electric"}
TITLE_PATTERN = r"^\d{4} (?P<make>Land Rover|Alfa Romeo|Aston Martin|\S+) (?P<model>\S+) ?(?P<trim>.*?)(?: - .*)?$"


def parse_numbers(cells: pd.Series) -> pd.Series:
    return pd.to_numeric(cells.str.replace(r"[^\d.]", "", regex=True).str.rstrip("."), errors="coerce")


def clean_ads(raw: pd.DataFrame) -> pd.DataFrame:
    names = raw["title"].str.title().str.extract(TITLE_PATTERN)
    ads = pd.DataFrame(
        {
            "source_id": raw["id"],
            "url": raw["url"],
            "title": raw["title"].str.strip(),
            "make": names["make"].replace(MAKE_ALIASES),
            "model": names["model"],
            "trim": names["trim"],
            "year": pd.to_numeric(raw["year"]).astype("Int16"),
            "price": parse_numbers(raw["price"]),
            "odometer_km": (parse_numbers(raw["mileage"]) * 1.609344).round().astype("Int32"),
            "engine_cc": (parse_numbers(raw["engine"]) * 1000).round().astype("Int32"),
            "power_kw": parse_numbers(raw["power"]) * 0.7457,
            "fuel": raw["fuel"].str.lower().map(FUELS),
            "transmission": raw["transmission"].str[0].map({"A": "automatic", "M": "manual"}),
            "body": raw["body"].str.lower(),
            "color": raw["color"],
            "seller_type": raw["seller_type"].str.lower(),
            "city": raw["city"].str.strip(),
            "region": raw["state"].str.upper(),
            "vin": raw["vin"].str.upper().where(raw["vin"].str.len() == 17),
            "seen_at": pd.to_datetime(raw["scraped_at"], utc=True),
        }
    )
    return ads.drop_duplicates("source_id", keep="last")


def main(path: str, database_url: str) -> None:
    ads = clean_ads(pd.read_csv(path, dtype=str))
    with TemporaryDirectory() as directory:
        # dlt requires a password and a host; the socket named in the URL's query overrides this one.
        destination = dlt.destinations.postgres(database_url.replace("@/", ":unused@unused/"))
        pipeline = dlt.pipeline("baseline", directory, destination=destination, dataset_name="baseline")
        pipeline.run(
            ads, table_name="ads", write_disposition="merge", primary_key="source_id", loader_file_format="csv"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
