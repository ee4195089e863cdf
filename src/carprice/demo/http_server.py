"""Serves ads on loopback as a mock car site: numbered search pages with schema.org markup."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from html import escape
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pandas as pd

from carprice.demo.synthetic_market import MARKET, format_titles

_SEARCH_PATH = "/search"
_ROBOTS_TXT = "User-agent: *\nDisallow: /account\n"


@contextmanager
def serve_ads(ads: pd.DataFrame, per_page: int) -> Iterator[str]:
    """Serve `ads` until the block exits, and yield the URL of the first search page."""
    pages = _render_pages(ads, per_page) | {"/robots.txt": _ROBOTS_TXT}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path not in pages:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            content = pages[self.path].encode()
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", f"text/{'plain' if self.path.endswith('.txt') else 'html'}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, format: str, *args: Any) -> None:
            """Suppress the access log, because the crawl reports its own progress."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{_SEARCH_PATH}"
        finally:
            server.shutdown()


def _render_pages(ads: pd.DataFrame, per_page: int) -> dict[str, str]:
    """Return the HTML of each search page, by path."""
    cars = [_build_car_markup(ad) for ad in ads.assign(title=format_titles(ads)).to_dict("records")]
    offsets = range(0, len(cars), per_page)
    paths = [_SEARCH_PATH, *(f"{_SEARCH_PATH}?page={page_number}" for page_number in range(2, len(offsets) + 1))]
    return {
        path: _render_page(cars[offset : offset + per_page], len(cars), next_path)
        for offset, path, next_path in zip(offsets, paths, [*paths[1:], None], strict=True)
    }


def _render_page(cars: list[dict[str, Any]], total_count: int, next_path: str | None) -> str:
    entries = [{"@type": "ListItem", "position": position, "item": car} for position, car in enumerate(cars, 1)]
    markup = {
        "@context": "https://schema.org",
        "@type": "ItemList",
        "numberOfItems": total_count,
        "itemListElement": entries,
    }
    link = f'<link rel="next" href="{next_path}">' if next_path else ""
    list_items = "".join(f"<li>{escape(car['name'])}, ${car['offers']['price']:,}</li>" for car in cars)
    return (
        f'<!doctype html><html lang="en"><head><title>Synthetic cars for sale</title>{link}'
        f'<script type="application/ld+json">{json.dumps(markup)}</script></head>'
        f"<body><ul>{list_items}</ul></body></html>"
    )


def _build_car_markup(ad: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `ad` as a schema.org Car."""
    address = {"addressLocality": ad["city"], "addressRegion": ad["region"], "addressCountry": MARKET}
    seller = {"@type": "AutoDealer" if ad["seller_type"] == "Dealer" else "Person", "address": address}
    engine = {"enginePower": {"value": ad["hp"], "unitCode": "BHP"}}
    if pd.notna(ad["litres"]):
        engine["engineDisplacement"] = {"value": ad["litres"], "unitCode": "LTR"}
    car = {
        "@type": "Car",
        "name": ad["title"],
        "sku": str(100_000 + ad["ad"]),
        "url": f"/cars/{100_000 + ad['ad']}",
        "brand": {"@type": "Brand", "name": ad["make"]},
        "model": ad["model"],
        "vehicleConfiguration": ad["trim"],
        "vehicleModelDate": ad["year"],
        "mileageFromOdometer": {"@type": "QuantitativeValue", "value": ad["miles"], "unitCode": "SMI"},
        "bodyType": ad["body"],
        "color": ad["colour"],
        "fuelType": ad["fuel"],
        "vehicleTransmission": ad["transmission"],
        "vehicleEngine": engine,
        "offers": {"@type": "Offer", "price": ad["price"], "priceCurrency": "USD", "seller": seller},
    }
    return car | {"vehicleIdentificationNumber": ad["vin"]} if pd.notna(ad["vin"]) else car
