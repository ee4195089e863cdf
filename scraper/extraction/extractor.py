"""Reads a page with its learned layout if that still fits, and otherwise learns a new one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from carprice.scraper.extraction.ads import compute_fill_rate, has_car_names, is_priced
from carprice.scraper.extraction.discovery import discover_ads, find_ad_page_table
from carprice.scraper.extraction.errors import JavaScriptShellError, NoResultListError
from carprice.scraper.extraction.joining import complete_ads, match_ads
from carprice.scraper.extraction.layout import Locator, PageLayout, Representation, TableLayout
from carprice.scraper.extraction.learning import MappedTable, read_table
from carprice.scraper.extraction.mapping.columns import parse_number
from carprice.scraper.extraction.page_content import PageContent
from carprice.scraper.extraction.pagination import add_pagination, find_text_total
from carprice.scraper.extraction.sections import Section
from carprice.scraper.extraction.tables import Table, locate_table
from carprice.scraper.items import Ad, is_link
from carprice.scraper.parsing.document import Document, Page

_MIN_IDENTIFIED_SHARE = 0.5
_QUICK_SAMPLE_SIZE = 3
_GROUP_SEPARATORS = (",", ".", " ", "\N{NO-BREAK SPACE}", "'", "’", "\N{NARROW NO-BREAK SPACE}", "&nbsp;")
_SCHEMA_ORG_LAYOUT = TableLayout(Locator(Representation.SCHEMA_ORG), {}, frozenset())


class Extraction(NamedTuple):
    page: Page
    layout: PageLayout
    is_relearned: bool = False  # the layout that was passed in no longer fits


def extract_page(
    document: Document,
    layout: PageLayout | None = None,
    *,
    market: str | None = None,
    responses: Sequence[Document] = (),
    is_ad_page: bool = False,
    marked_up: Page | None = None,
) -> Extraction | None:
    """Return the car ads of `document`, or None if it has none. Raise `ExtractionError` if they cannot be stored.

    `layout` was returned for an earlier page of the same search. `responses` are the JSON responses that the page
    loaded when it was rendered. `marked_up` is what its schema.org markup gives, which is completed and checked.
    """
    content = PageContent(document, responses, market)
    if marked_up and all(map(is_link, marked_up.ads)):
        marked_up = None
    if layout and (extraction := _apply_layout(layout, content, marked_up)):
        return extraction
    discovery = discover_ads(content, _wrap_markup(marked_up), is_ad_page=is_ad_page)
    if discovery is None:
        if content.is_javascript_shell():
            raise JavaScriptShellError
        return None
    selection, is_ad_page = discovery
    learned = PageLayout(tuple(table.layout for table in selection.tables), is_ad_page)
    page = _build_page(selection.ads, selection.main, content, marked_up, is_ad_page=is_ad_page)
    return Extraction(page, learned, layout is not None and _get_identity(layout) != _get_identity(learned))


def apply_layout(
    document: Document, layout: PageLayout, *, market: str | None = None, responses: Sequence[Document] = ()
) -> Extraction | None:
    """Return the ads that `layout` finds in `document`, or None if it does not fit."""
    return _apply_layout(layout, PageContent(document, responses, market), None)


def _get_identity(layout: PageLayout) -> list[object]:
    """Return the parts of `layout` that determine which ads a page has, and their keys and prices."""
    # The own page of an ad has no key but its URL, and its price is chosen anew whenever its amounts differ.
    fields = () if layout.is_ad_page else ("source_id", "url", "price")
    return [(table.locator, [table.fields.get(name, ())[:1] for name in fields]) for table in layout.tables]


def _wrap_markup(marked_up: Page | None) -> MappedTable | None:
    if marked_up is None:
        return None
    table = Table(_SCHEMA_ORG_LAYOUT.locator, Section.RESULTS, marked_up.ads, dict)
    return MappedTable(table, _SCHEMA_ORG_LAYOUT, marked_up.ads)


def _apply_layout(layout: PageLayout, content: PageContent, marked_up: Page | None) -> Extraction | None:
    main = _read_learned_table(layout.tables[0], content, marked_up)
    if main is None:
        is_empty = not layout.is_ad_page and marked_up is None and find_text_total(content, 0) == 0
        return Extraction(Page(total=0), layout) if is_empty and not _has_results(content) else None
    if not main.table.records:
        page = _build_page([], main, content, None, is_ad_page=layout.is_ad_page)
        # A site that now has its results elsewhere may leave the old list empty.
        return Extraction(page, layout) if page.total == 0 or not _has_results(content) else None
    ads = main.ads
    table_layouts = [main.layout]
    for table_layout in layout.tables[1:]:
        supplement = _read_learned_table(table_layout, content, marked_up)
        if supplement is None:
            return None
        ads = complete_ads(ads, match_ads(ads, supplement.ads, is_single=layout.is_ad_page))
        table_layouts.append(supplement.layout)
    if not _is_valid_reading(ads, main, content):
        return None
    page = _build_page(ads, main, content, marked_up, is_ad_page=layout.is_ad_page)
    return Extraction(page, replace(layout, tables=tuple(table_layouts)))


def _has_results(content: PageContent) -> bool:
    with suppress(NoResultListError):
        discovery = discover_ads(content, None, is_ad_page=False)
        return discovery is not None and discovery[0].main.section is Section.RESULTS
    return False


def _read_learned_table(layout: TableLayout, content: PageContent, marked_up: Page | None) -> MappedTable | None:
    representation = layout.locator.representation
    if representation is Representation.SCHEMA_ORG:
        return _wrap_markup(marked_up)
    if representation is Representation.AD_PAGE:
        mapped = read_table(find_ad_page_table(content), layout, content)
        # One row cannot show how a new amount relates to the known ones.
        has_same_price = mapped.layout.fields.get("price") == layout.fields.get("price")
        return mapped if mapped.ads and has_same_price and not mapped.has_lost_price else None
    table = locate_table(content, layout.locator)
    mapped_table = read_table(table, layout, content) if table else None
    return None if mapped_table is None or mapped_table.has_lost_price else mapped_table


def _is_valid_reading(ads: Sequence[Ad], main: MappedTable, content: PageContent) -> bool:
    """Return whether a learned layout still gives cars with their identifiers and their visible prices."""
    if not ads or not is_priced(ads):
        return False
    if main.representation is Representation.SCHEMA_ORG:
        return True
    identifier = next((name for name in ("source_id", "url") if name in main.layout.fields), None)
    if identifier and content.url and compute_fill_rate(ads, identifier) < _MIN_IDENTIFIED_SHARE:
        return False
    if main.layout.is_price_visible and not _shows_a_price(ads, content):
        return False
    return has_car_names(ads[:1]) or has_car_names(ads)


def _shows_a_price(ads: Sequence[Ad], content: PageContent) -> bool:
    """Return whether the page shows one of the first prices. A text search usually avoids parsing its HTML."""
    texts = [ad["price"] for ad in ads if "price" in ad][:_QUICK_SAMPLE_SIZE]
    prices = [price for text in texts if (price := parse_number(text, content.market)) > 0]
    for price in prices:
        groups = f"{int(price):,}".split(",")
        if any(separator.join(groups) in content.source.markup for separator in _GROUP_SEPARATORS):
            return True
    return any(round(price) in content.visible_amounts.prices for price in prices)


def _build_page(
    ads: list[Ad], main: MappedTable, content: PageContent, marked_up: Page | None, *, is_ad_page: bool
) -> Page:
    if marked_up and main.representation is Representation.SCHEMA_ORG:
        return replace(marked_up, ads=ads)
    if not is_ad_page:
        page = Page(ads)
        add_pagination(page, main.table, content)
        return page
    url = None if content.is_json else content.url and content.resolve_ad_url(content.url)
    return Page([{"url": url} | ad for ad in ads] if url else ads)
