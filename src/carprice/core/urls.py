"""URL validation and normalization, for crawls and imports alike.

Normalization depends on the URL alone, so a URL has the same form in every file and on every day. The patterns are
valid in both `re` and RE2, because `carprice.ingest.url_columns` applies them to whole columns.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin, urlsplit

TRACKING_PARAMETERS = (
    r"utm_\w+",
    "gclid|gbraid|wbraid|gad_source|dclid|srsltid|fbclid|msclkid|yclid|ttclid|igshid|mc_cid|mc_eid|_ga|_gl",
    "(?:search|query|session|click|request|tracking)_?id|jsessionid|phpsessid",
    "referrer|attribution_type|click_?type|source_otp|ipc|ipl|cldtidx|cldtsrc",
)
# Some sites track with these names, and others identify the ad with them: `car.php?ref=7013`.
# Each maps to the pattern of its tracking values.
AMBIGUOUS_PARAMETERS = {
    "pos|position|rank": r"\d*",
    "ref|source": r"[^&#\d]*",
    "sid": r"[^&#]{16,}",
}
# An id in the last path segment, or a parameter that is named as the ad's id.
AD_ID_PATTERN = (
    r"(?i)^[^/]*//[^?#]*/[^/?#]*(?:\d{5}|[0-9a-f]{8}-[0-9a-f]{4}-)[^/?#]*/?\?"
    r"|[?&](?:ad|car|listing|vehicle)?_?id=[^&#]"
)

_ORIGIN = re.compile(r"https?://[\w.:-]+(?=/)", re.ASCII)
# A link that needs no resolution beyond its origin: it has no dot segment, empty segment, fragment or whitespace.
_PLAIN_LINK = re.compile(rf"({_ORIGIN.pattern})?(/(?:[\w%~+,-][\w%~+,.-]*+/?)*+(?:\?[\w%~+,.=&-]++)?)", re.ASCII)


def _build_parameter_pattern(assignments: Sequence[str]) -> str:
    """Matches a run of the `name=value` assignments, between its two delimiters."""
    assignment = f"(?:{'|'.join(assignments)})"
    return rf"(?i)([?&]){assignment}(?:&{assignment})*(?:&|(#|$))"


# A substitution is a pattern and its replacement.
Substitution = tuple[str, str]
_DELIMITERS = r"\1\2"
DROP_TRACKING: Substitution = (
    _build_parameter_pattern([f"(?:{names})=[^&#]*" for names in TRACKING_PARAMETERS]),
    _DELIMITERS,
)
DROP_AMBIGUOUS_TRACKING: Substitution = (
    _build_parameter_pattern([f"(?:{names})={value}" for names, value in AMBIGUOUS_PARAMETERS.items()]),
    _DELIMITERS,
)
DROP_ALL_AMBIGUOUS: Substitution = (
    _build_parameter_pattern([f"(?:{names})=[^&#]*" for names in AMBIGUOUS_PARAMETERS]),
    _DELIMITERS,
)
# A fragment with a number or a route may be all that distinguishes the cars of one page.
DROP_ANCHOR: Substitution = (r"#[^\d/=]*$", "")
DROP_EMPTY_QUERY: Substitution = (r"[?&]+(#|$)", r"\1")


def normalize_url(url: str | None) -> str | None:
    """Returns `url` without tracking parameters. An ambiguous one is dropped only if the rest holds the ad's id."""
    if url is None or ("?" not in url and "#" not in url):
        return url
    url = re.sub(*DROP_TRACKING, url)
    if re.search(AD_ID_PATTERN, url):
        url = re.sub(*DROP_AMBIGUOUS_TRACKING, url)
    url = re.sub(*DROP_ANCHOR, url)
    return re.sub(*DROP_EMPTY_QUERY, url)


def resolve_web_url(href: Any, base: str | None = None) -> str | None:
    """Returns the absolute URL of `href`, or None unless it is a valid HTTP or HTTPS URL."""
    if not isinstance(href, str):
        return None
    # urljoin would take a quarter of the time needed to parse an ad.
    if base and (link := _PLAIN_LINK.fullmatch(href)) and (base_origin := _ORIGIN.match(base)):
        origin = link[1] or base_origin[0]
        return origin + link[2] if _is_valid_origin(origin) else None
    return _join_web_url(href.strip(), base or "")


@lru_cache(maxsize=256)
def _is_valid_origin(origin: str) -> bool:
    return _join_web_url(origin, "") is not None


def _join_web_url(href: str, base: str) -> str | None:
    if not href or href.startswith("#"):
        return None
    try:
        url = urljoin(base, href)
        parts = urlsplit(url)
        return url if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def get_host(url: str) -> str:
    """Returns the lowercase host name without `www.`, or an empty string."""
    return (urlsplit(url).hostname or "").removeprefix("www.")
