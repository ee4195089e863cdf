"""Synthetic cars, and builders of pages for the generic extractor."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning import Cleaner
from carprice.ingest.records import Records
from carprice.scraper.extraction import extract_page
from carprice.scraper.parsing.document import Document

SEARCH_URL = "https://cars.example/search"


class Car(NamedTuple):
    id: int
    make: str
    model: str
    year: int
    km: int
    price: int

    @property
    def title(self):
        return f"{self.make} {self.model}"

    @property
    def path(self):
        return f"/ad/{self.id}"


CARS = [
    Car(700101, "Volkswagen", "Golf", 2017, 84_300, 13_490),
    Car(700202, "Toyota", "Corolla", 2020, 41_250, 18_900),
    Car(700303, "Ford", "Focus", 2014, 132_800, 6_750),
    Car(700404, "Skoda", "Octavia", 2019, 97_100, 16_200),
    Car(700505, "Renault", "Clio", 2021, 23_400, 12_990),
    Car(700606, "Volvo", "XC60", 2018, 110_900, 24_500),
]
OTHER_CARS = [
    Car(800101, "Audi", "A4", 2016, 121_000, 15_300),
    Car(800202, "Mazda", "CX-5", 2019, 64_500, 21_700),
    Car(800303, "Honda", "Civic", 2015, 99_900, 9_850),
    Car(800404, "Kia", "Sportage", 2022, 18_200, 27_400),
    Car(800505, "Opel", "Astra", 2013, 150_300, 4_990),
    Car(800606, "Nissan", "Qashqai", 2018, 77_700, 14_150),
    Car(800707, "Fiat", "Panda", 2020, 35_600, 8_450),
]


def group_digits(number, separator="."):
    return f"{number:,}".replace(",", separator)


def build_record(car, **overrides):
    record = {"id": car.id, "url": car.path, "make": car.make, "model": car.model, "year": car.year}
    return record | {"mileage": car.km, "price": car.price} | overrides


def build_page(body, head=""):
    return f"<!doctype html><html><head>{head}</head><body>{body}</body></html>"


def build_state_page(state, body=""):
    return build_page(f'{body}<script id="__NEXT_DATA__" type="application/json">{json.dumps(state)}</script>')


def build_card(car, price=None, extra=""):
    """Return a card with hashed class names. `price` replaces the markup of its price."""
    price = f'<p class="css-9fj2">{group_digits(car.price)} €</p>' if price is None else price
    return (
        f'<li class="css-1x8k"><a class="css-77qa" href="{car.path}"><h2>{car.title}</h2></a>'
        f'<ul class="css-p0w1"><li>{car.year}</li><li>{group_digits(car.km)} km</li><li>Diesel</li></ul>'
        f"{price}{extra}</li>"
    )


def build_card_list(cards):
    return f'<ul class="css-4hd0">{"".join(cards)}</ul>'


def extract(text, layout=None, url=SEARCH_URL, market="DE", **options):
    return extract_page(Document(text, url), layout, market=market, **options)


def clean(extraction, market="DE"):
    cleaner = Cleaner(ImportOptions(market=market), arrived=datetime.now(UTC))
    return cleaner.clean(Records.from_fields(extraction.page.ads)).cars.to_pylist()


def read_cars(extraction, market="DE"):
    """Return what would be stored, in the form of `describe_cars`."""
    return [(row["make"], row["year"], row["odometer_km"], row["price"]) for row in clean(extraction, market)]


def describe_cars(cars):
    return [(car.make, car.year, car.km, car.price) for car in cars]
