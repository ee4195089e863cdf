"""Reads and changes the page and price parameters of a search URL, preserving all other parameters."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlsplit, urlunsplit

from carprice.core.markets import find_market_by_host
from carprice.core.urls import get_host

LANGUAGE_PREFIX = r"(?:/[a-z]{2}(?:[-_][a-z]{2})?)?"
DEFAULT_PORTS = (None, 80, 443)
MAX_PARAMETER_DIGITS = 14

PriceRange = tuple[int, int | None]  # inclusive minimum and maximum; None is unbounded


class PriceFilter(Protocol):
    """How a site encodes a price range in a search URL."""

    def get_range(self, url: str) -> PriceRange: ...

    def set_range(self, url: str, price_range: PriceRange) -> str: ...


@dataclass(frozen=True)
class PriceParameters:
    """A price filter in two query parameters."""

    min_name: str
    max_name: str

    def get_range(self, url: str) -> PriceRange:
        return get_integer_parameter(url, self.min_name) or 0, get_integer_parameter(url, self.max_name) or None

    def set_range(self, url: str, price_range: PriceRange) -> str:
        low, high = price_range
        url = set_query_parameter(url, self.min_name, low or None)
        return set_query_parameter(url, self.max_name, high)


def set_query_parameter(url: str, name: str, value: int | None) -> str:
    """Return `url` with the parameter `name` set to `value`, or removed for None. Repeated parameters are kept."""
    parts = urlsplit(url)
    pairs = [pair for pair in parts.query.split("&") if pair and _decode_name(pair) != name]
    if value is not None:
        pairs.append(f"{quote(name)}={value}")
    return urlunsplit(parts._replace(query="&".join(pairs), fragment=""))


def get_integer_parameter(url: str, name: str) -> int | None:
    """Return the first integer value of the query parameter `name` in `url`."""
    values = (pair.partition("=")[2] for pair in urlsplit(url).query.split("&") if _decode_name(pair) == name)
    return next((int(value) for value in values if value.isdecimal() and len(value) <= MAX_PARAMETER_DIGITS), None)


def get_first_page_url(url: str) -> str:
    """Return `url` without its page number. A URL copied from a later page still means the whole search."""
    if (get_integer_parameter(url, "page") or 0) > 1:
        url = set_query_parameter(url, "page", None)
    return re.sub(r"(?<=[/-])seite:\d+/", "", url)


def is_same_site(url: str, start_url: str) -> bool:
    """Return whether `url` has the host, port and scheme of `start_url`, ignoring `www.` and an upgrade to https."""
    if url.startswith(_get_root_url(start_url)):
        return True
    target = urlsplit(url)
    start = urlsplit(start_url)
    has_same_port = target.port == start.port or (target.port in DEFAULT_PORTS and start.port in DEFAULT_PORTS)
    return get_host(url) == get_host(start_url) and has_same_port and target.scheme in (start.scheme, "https")


@lru_cache(maxsize=1024)
def _get_root_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}/"


def is_same_page(requested_url: str, final_url: str) -> bool:
    """Return whether a redirect changed no more than the scheme, host or a language prefix, or added parameters."""
    if requested_url == final_url:
        return True
    requested = urlsplit(requested_url)
    final = urlsplit(final_url)
    requested_path = unquote(requested.path).rstrip("/")
    has_same_path = re.fullmatch(rf"{LANGUAGE_PREFIX}{re.escape(requested_path)}/?", unquote(final.path), re.IGNORECASE)
    return bool(has_same_path) and set(parse_qsl(requested.query)) <= set(parse_qsl(final.query))


def infer_url_market(url: str | None) -> str | None:
    """Return the market code that the host of `url` implies."""
    return find_market_by_host(get_host(url or ""))


def _decode_name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])
