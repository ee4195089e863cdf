"""A search to crawl: one `[[search]]` table of carprice.toml, or the arguments of a crawl."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from carprice.config.import_options import parse_currency_code, parse_market_code, strip_to_none
from carprice.core.errors import CarpriceError, locate_errors

MAX_PORT = 65_535


@dataclass(frozen=True)
class Search:
    url: str
    name: str | None = None
    site: str | None = None  # a name that the scraper's site registry validates; None: detected from the page
    market: str | None = None
    source: str | None = None
    currency: str | None = None
    own: bool = False
    # CSS selectors for a site without a parser. `ad` selects each result item; `next`, `total` and `empty` apply to
    # the page; every other key is a field of the result item.
    selectors: dict[str, str] = field(default_factory=dict)
    ad_page_selectors: dict[str, str] = field(default_factory=dict)  # fields that only the detail page shows
    units: dict[str, str] = field(default_factory=dict)  # for selected fields whose text is a bare number
    # The URL parameters for the minimum and maximum price, which partition a search that exceeds the page limit.
    price_filter: tuple[str, str] | None = None
    render: bool = False  # run each page's JavaScript in Chromium
    render_hosts: tuple[str, ...] = ()  # other hosts from which a rendered page may load scripts and data

    @property
    def label(self) -> str:
        return self.name or self.url


def parse_search(table: Mapping[str, Any]) -> Search:
    """Validate and normalize the values of `table`, whose keys and types must be those of `SearchTable`."""
    url = table["url"].strip()
    site = strip_to_none(table.get("site"))
    with locate_errors(f"Search {_redact_credentials(url)}"):
        _validate_url(url)
        search = Search(
            url=url,
            name=strip_to_none(table.get("name")),
            site=site.lower() if site else None,
            market=parse_market_code(table.get("market")),
            source=strip_to_none(table.get("source")),
            currency=parse_currency_code(table.get("currency")),
            own=table.get("own", False),
            selectors=table.get("selectors", {}),
            ad_page_selectors=table.get("ad_page_selectors", {}),
            units=table.get("units", {}),
            price_filter=tuple(table["price_filter"]) if "price_filter" in table else None,
            render=table.get("render", False),
            render_hosts=tuple(map(_parse_host, table.get("render_hosts", ()))),
        )
        if "selectors" in table:
            _validate_selectors(search)
        elif search.ad_page_selectors or search.units:
            raise CarpriceError("ad_page_selectors and units require [search.selectors].")
    return search


def _validate_url(url: str) -> None:
    try:
        components = urlsplit(url)
        is_valid = components.scheme in ("http", "https") and components.hostname and components.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise CarpriceError("url must be a complete URL that starts with http:// or https://.")
    if components.username is not None:
        raise CarpriceError("url must not contain credentials, because it is stored with every ad.")


def _parse_host(text: str) -> str:
    host = text.strip().lower()
    match = re.fullmatch(r"[\w.-]+(?::(\d{1,5}))?", host)
    if not match or int(match[1] or 0) > MAX_PORT:
        raise CarpriceError(f'render_hosts must hold host names, such as "cdn.example.com", got "{text}".')
    return host


def _redact_credentials(url: str) -> str:
    # Not parsed, because the URL may be invalid: it can lack a scheme, or have a slash in its password.
    return re.sub(r"^(\w+://)?.*@", r"\1", url)


def _validate_selectors(search: Search) -> None:
    keys = search.selectors.keys()
    if "ad" not in keys:
        raise CarpriceError('selectors must have "ad", which selects each result item, such as ad = "div.card".')
    if keys.isdisjoint({"url", "source_id"}):
        raise CarpriceError('selectors must have "url" or "source_id", which identifies an ad across crawls.')
    if keys.isdisjoint({"title", "make", "model"}):
        raise CarpriceError('selectors must have "title", or "make" and "model", which identify the car.')
    if search.site:
        raise CarpriceError("site and selectors cannot both be set.")
