"""Renders synthetic cars as small pages in the formats of real sites."""

import json
import random
from dataclasses import dataclass

MODELS = [("Volkswagen", "Golf"), ("BMW", "320"), ("Skoda", "Octavia"), ("Ford", "Focus"), ("Audi", "A4")]
CITIES = ["Bremen", "Kassel", "Ulm", "Jena", "Trier", "Kiel"]


@dataclass
class Car:
    id: str
    make: str
    model: str
    year: int
    km: int
    price: int | None
    kw: int = 110
    city: str = "Bremen"

    @property
    def title(self):
        return f"{self.make} {self.model} Comfort"


def generate_cars(count, prefix="a", seed=0):
    generator = random.Random(f"{prefix}{seed}")
    odometers = generator.sample(range(10_001, 250_000, 2), count)
    return [
        Car(
            f"{prefix}{index}",
            *generator.choice(MODELS),
            year=generator.randint(2012, 2023),
            km=km,
            price=generator.randrange(4_000, 40_000, 10),
            kw=generator.choice([85, 110, 140]),
            city=generator.choice(CITIES),
        )
        for index, km in enumerate(odometers)
    ]


def render_html(body, head=""):
    return f'<!DOCTYPE html><html><head><meta charset="utf-8">{head}</head><body>{body}</body></html>'


def render_next_data(props):
    data = json.dumps({"props": {"pageProps": props}})
    return render_html(f'<script id="__NEXT_DATA__" type="application/json">{data}</script>')


def render_json_ld(data):
    return f'<script type="application/ld+json">{json.dumps(data)}</script>'


def format_german_number(number):
    return f"{number:,}".replace(",", ".")


def build_autoscout24_listing(car):
    return {
        "id": car.id,
        "url": f"/ad/{car.id}",
        "price": {"priceFormatted": f"€ {format_german_number(car.price)}" if car.price else "Preis auf Anfrage"},
        "vehicle": {
            "type": "Car",
            "make": car.make,
            "model": car.model,
            "modelVersionInput": "Comfort",
            "transmission": "Automatik",
            "mileageInKm": f"{format_german_number(car.km)} km",
        },
        "location": {"countryCode": "DE", "city": car.city},
        "seller": {"type": "Dealer", "phones": [{"callTo": "+1 202 555 0143"}]},
        "tracking": {"firstRegistration": f"05-{car.year}", "fuelType": "d"},
        "vehicleDetails": [{"data": "584 km Reichweite"}, {"data": f"{car.kw} kW (150 PS)"}],
    }


def render_autoscout24_results(cars, total, page_count, next_url):
    listings = [build_autoscout24_listing(car) for car in cars]
    return render_next_data({"listings": listings, "numberOfResults": total, "numberOfPages": page_count})


def build_schema_org_car(car, sparse=False):
    item = {
        "@type": "Car",
        "url": f"/ad/{car.id}",
        "sku": car.id,
        "name": f"{car.make} {car.model}" if sparse else car.title,
        "offers": {"@type": "Offer", "price": car.price, "priceCurrency": "EUR"},
    }
    details = {
        "brand": {"@type": "Brand", "name": car.make},
        "model": car.model,
        "vehicleModelDate": car.year,
        "mileageFromOdometer": {"value": car.km, "unitCode": "KMT"},
        "vehicleEngine": {"enginePower": {"value": car.kw, "unitCode": "KWT"}},
        "fuelType": "Diesel",
    }
    return item if sparse else item | details


def render_schema_org_results(cars, total, page_count, next_url, sparse=False):
    entries = [{"@type": "ListItem", "item": build_schema_org_car(car, sparse)} for car in cars]
    item_list = render_json_ld({"@type": "ItemList", "numberOfItems": total, "itemListElement": entries})
    return render_html(item_list, f'<link rel="next" href="{next_url}">' if next_url else "")


def render_sparse_results(cars, total, page_count, next_url):
    """Render result items with no year or odometer reading, and no total for the search."""
    return render_schema_org_results(cars, len(cars), page_count, next_url, sparse=True)


def render_schema_org_detail_page(car):
    return render_html(render_json_ld(build_schema_org_car(car)))


def build_state_record(car):
    return {
        "id": car.id,
        "url": f"/ad/{car.id}",
        "title": car.title,
        "make": car.make,
        "model": car.model,
        "year": car.year,
        "mileage": car.km,
        "fuel": "Diesel",
        "price": car.price,
    }


def render_state_results(cars, total, page_count, next_url):
    """Render the embedded state of a site that has no parser."""
    return render_next_data(
        {"search": {"items": list(map(build_state_record, cars)), "total": total, "next": next_url}}
    )


def render_redesigned_state_results(cars, total, page_count, next_url):
    """Render state whose IDs, URLs and keys differ from those of every other layout."""
    records = [
        {
            "listingId": f"L-{car.id}",
            "link": f"/vehicle/{car.id}",
            "vehicle": {"brand": car.make, "model": car.model, "modelYear": car.year, "odometer": f"{car.km} km"},
            "priceInCents": car.price * 100,
        }
        for car in cars
    ]
    state = json.dumps({"results": {"hits": records, "totalCount": total, "nextUrl": next_url}})
    return render_html(f"<script>window.__STATE__ = {state};</script>")


def render_card(car, sparse=False):
    facts = f"<li>{car.year}</li><li>{format_german_number(car.km)} km</li><li>Diesel</li>"
    return (
        f'<li class="x1"><a href="/ad/{car.id}"><h2>{car.title}</h2></a><ul>{"" if sparse else facts}</ul>'
        f'<p class="x2">{format_german_number(car.price)} €</p></li>'
    )


def render_card_results(cars, total, page_count, next_url, sparse=False):
    """Render the plain cards of a site that has no parser. `sparse` omits the year and the odometer reading."""
    cards = "".join(render_card(car, sparse) for car in cars)
    next_link = f'<a rel="next" href="{next_url}">Weiter</a>' if next_url else ""
    return render_html(f"<h1>{total} Angebote</h1><ul>{cards}</ul>{next_link}")


def render_redesigned_card_results(cars, total, page_count, next_url):
    """Render cards whose URLs and markup differ from those of every other layout, and that lack the fuel."""
    cards = "".join(
        f'<article class="y1"><h3><a href="/vehicle/{car.id}">{car.title}</a></h3><dl><dt>Baujahr</dt>'
        f"<dd>{car.year}</dd><dt>Kilometer</dt><dd>{format_german_number(car.km)} km</dd></dl>"
        f"<strong>€ {format_german_number(car.price)}</strong></article>"
        for car in cars
    )
    head = f'<link rel="next" href="{next_url}">' if next_url else ""
    return render_html(f"<h1>{total} Angebote</h1><main>{cards}</main>", head)


def render_plain_detail_page(car):
    """Render a detail page of labels and values, without structured data."""
    rows = {"Baujahr": car.year, "Kilometerstand": f"{format_german_number(car.km)} km", "Kraftstoff": "Diesel"}
    facts = "".join(f"<dt>{label}</dt><dd>{value}</dd>" for label, value in rows.items())
    return render_html(f'<h1>{car.title}</h1><p class="x2">{format_german_number(car.price)} €</p><dl>{facts}</dl>')


CHALLENGE = render_html('<iframe src="about:blank" title="Check"></iframe>', "<title>Just a moment...</title>")
REDESIGN = render_html('<div id="app">Loading</div>')
