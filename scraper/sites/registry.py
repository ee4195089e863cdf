"""The site registry: the names, aliases and parsers of all sites, and the selection of a parser for a page."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.core.urls import get_host
from carprice.scraper.crawl.item_keys import merge_repeated_items
from carprice.scraper.crawl.search_urls import PriceFilter, PriceParameters
from carprice.scraper.extraction import (
    Extraction,
    ExtractionError,
    JavaScriptShellError,
    PageLayout,
    apply_layout,
    extract_page,
)
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.sites import (
    autoscout24,
    autoscout24_ch,
    cardekho,
    cars_com,
    craigslist,
    css_selectors,
    kleinanzeigen,
    otomoto,
    schema_org,
    sitemap,
)

CHALLENGE_PATTERN = re.compile(
    r"captcha-delivery|cf[-_]chl|px-captcha|_Incapsula_Resource|awswaf|class=.(?:g-re|h-)captcha"
    r"|<title>[^<]*(?:just a moment|access denied|attention required|pardon our interruption|blocked|captcha"
    r"|are you (?:a )?(?:human|robot)|security check|verif(?:y|ication))|verify (?:that )?you are (?:a )?human",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Site:
    parse_page: Callable[[Document], Page | None]  # returns None for a page of another site
    host_pattern: str | None = None  # on these hosts no other parser is tried, so that a redesign fails the search
    price_filter: PriceFilter | None = None
    required_fields: tuple[str, ...] = ("price", "year", "odometer")  # if one is missing, the detail page is fetched
    overcount_fraction: float = 0  # by which the site's total may exceed the ads that it shows
    aliases: tuple[str, ...] = ()  # other values of a search's `site`


# Parsers are tried in this order. schema.org comes last, because the other sites carry some of its markup too.
SITES = {
    "autoscout24": Site(autoscout24.parse_page, r"autoscout24\.(?!ch)[a-z.]+", PriceParameters("pricefrom", "priceto")),
    "autoscout24.ch": Site(autoscout24_ch.parse_page),
    "cardekho": Site(cardekho.parse_page, r"cardekho\.com"),
    "cars.com": Site(cars_com.parse_page, r"cars\.com", PriceParameters("list_price_min", "list_price_max")),
    "craigslist": Site(craigslist.parse_page, r"(\w+\.)?craigslist\.org", PriceParameters("min_price", "max_price")),
    "kleinanzeigen": Site(
        kleinanzeigen.parse_page,
        r"kleinanzeigen\.de",
        kleinanzeigen.PathPriceFilter(),
        required_fields=("make",),
        overcount_fraction=0.05,
    ),
    "otomoto": Site(
        otomoto.parse_page,
        r"otomoto\.pl|standvirtual\.com|autovit\.ro",
        PriceParameters("search[filter_float_price:from]", "search[filter_float_price:to]"),
        aliases=("standvirtual", "autovit"),
    ),
    "schema.org": Site(schema_org.parse_page, aliases=("schema",)),
}
GENERIC_SITE = SITES["schema.org"]


class UnrecognizedPageError(Exception):
    """A page shows no ads, and does not state that the search is empty."""

    def __init__(self, *, is_challenge: bool) -> None:
        if is_challenge:
            super().__init__("the site responded with a bot challenge (a captcha or a block) and no ads")
        else:
            super().__init__("no car ads were found on it, so it is an error page or has an unknown layout")
        self.is_challenge = is_challenge


def get_site(name: str) -> Site:
    """Return the site with the name or alias `name`. Raise `CarpriceError` if there is none."""
    for site_name, site in SITES.items():
        if name == site_name or name in site.aliases:
            return site
    raise CarpriceError(f'Invalid site "{name}": expected one of {", ".join(SITES)}. For another site, set selectors.')


def validate_search(search: Search) -> None:
    """Raise `CarpriceError` if `search` has an unknown site or an invalid CSS selector."""
    if search.site:
        get_site(search.site)
    css_selectors.validate_selectors(search)


def parse_result_page(
    document: Document,
    search: Search | None = None,
    layout: PageLayout | None = None,
    responses: Sequence[Document] = (),
    market: str | None = None,
) -> tuple[Site, Page]:
    """Return the site whose parser recognizes `document`, and its page.

    `layout` is the `Page.layout` of an earlier page of the search. `responses` are the JSON responses that the page
    loaded when it was rendered. Raise `UnrecognizedPageError` if the page has no cars, and `ExtractionError` if it
    has cars that cannot be stored.
    """
    if page := sitemap.parse_page(document):
        return GENERIC_SITE, page
    if search and search.selectors:
        return GENERIC_SITE, _finalize_page(css_selectors.parse_page(document, search), document)
    if search and (site := _find_search_site(search)):
        return site, _finalize_page(site.parse_page(document), document)
    return _parse_unknown_site(document, layout, responses, search.market if search else market, is_ad_page=False)


def parse_detail_page(
    document: Document, search: Search, layout: PageLayout | None = None, responses: Sequence[Document] = ()
) -> Page:
    """Return the ads on the detail page `document`. The arguments and errors are those of `parse_result_page`."""
    if search.ad_page_selectors:
        return _finalize_page(css_selectors.parse_detail_page(document, search), document)
    return _parse_unknown_site(document, layout, responses, search.market, is_ad_page=True)[1]


def find_site_page(document: Document) -> tuple[Site, Page] | None:
    """Return the first site whose own parser, or else schema.org, recognizes `document`, and its page."""
    attempts = ((site, site.parse_page(document)) for site in SITES.values())
    return next(((site, page) for site, page in attempts if page), None)


def _parse_unknown_site(
    document: Document,
    layout: PageLayout | None,
    responses: Sequence[Document],
    market: str | None,
    *,
    is_ad_page: bool,
) -> tuple[Site, Page]:
    # No parser recognized the pages from which such a layout was learned, so it is tried before them.
    is_standalone = layout is not None and not layout.uses_schema_org
    if layout and is_standalone and (extraction := apply_layout(document, layout, market=market, responses=responses)):
        return GENERIC_SITE, _finalize_page(replace(extraction.page, layout=extraction.layout), document)
    site, page = find_site_page(document) or (GENERIC_SITE, None)
    if site is GENERIC_SITE:
        extract = partial(extract_page, document, layout, market=market, responses=responses, is_ad_page=is_ad_page)
        page = _complete_markup(document, page, extract)
    if page and page.ads and is_standalone and page.layout is None:
        page.is_relearned = True
    return site, _finalize_page(page, document)


def _complete_markup(
    document: Document, marked_up: Page | None, extract: Callable[..., Extraction | None]
) -> Page | None:
    """Return the generic extractor's page, or else `marked_up`, the page that schema.org gives, if that is usable."""
    try:
        extraction = extract(marked_up=marked_up)
    except ExtractionError as error:
        if marked_up is None and isinstance(error, JavaScriptShellError) and CHALLENGE_PATTERN.search(document.text):
            return None
        ads = marked_up.ads if marked_up else []
        has_detail_pages = document.response_url is not None and all("url" in ad for ad in ads)
        if marked_up and (has_detail_pages or any("price" in ad for ad in ads)):
            return marked_up
        raise
    if extraction is None:
        return marked_up
    # The cars on a page that counts no results are teasers.
    if marked_up and marked_up.total == 0 and not marked_up.ads and not extraction.page.total:
        return marked_up
    return replace(extraction.page, layout=extraction.layout, is_relearned=extraction.is_relearned)


def _find_search_site(search: Search) -> Site | None:
    if search.site:
        return get_site(search.site)
    host = get_host(search.url)
    return next((site for site in SITES.values() if site.host_pattern and re.fullmatch(site.host_pattern, host)), None)


def _finalize_page(page: Page | None, document: Document) -> Page:
    if page is None:
        raise UnrecognizedPageError(is_challenge=CHALLENGE_PATTERN.search(document.text) is not None)
    page.ads = merge_repeated_items(page.ads)
    return page
