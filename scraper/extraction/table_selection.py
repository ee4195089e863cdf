"""Chooses among the tables of a page, and lets them complete and check each other."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from carprice.scraper.extraction.ads import are_cars, compute_fill_rate, is_priced
from carprice.scraper.extraction.joining import complete_ads, match_ads
from carprice.scraper.extraction.layout import Representation
from carprice.scraper.extraction.learning import MappedTable
from carprice.scraper.extraction.mapping.columns import parse_number
from carprice.scraper.extraction.page_content import PageContent
from carprice.scraper.extraction.sections import Section
from carprice.scraper.extraction.value_types import YEAR_IN_TEXT
from carprice.scraper.items import Ad

_CORE_FIELDS = ("price", "year", "odometer", "url")
_MIN_MATCH_SHARE = 0.5
_MIN_GAIN_SHARE = 0.3
_MIN_SIZE_SHARE = 0.85  # of the largest table, within which the more complete one is preferred
_UNLINKED_CARD_WEIGHT = 0.4  # elements with no link are usually the two or three parts of each card
_MIN_RIVAL_PRICE = 1000
_MAX_TEASER_COUNT = 12
_MIN_EXTRA_AD_PAGE_FIELDS = 4
_DIGIT_GROUP_SEPARATOR = re.compile(r"(?<=\d)[.,'’\s](?=\d{3})")


class Selection(NamedTuple):
    tables: list[MappedTable]  # the first lists the ads, and the others complete them
    ads: list[Ad]

    @property
    def main(self) -> MappedTable:
        return self.tables[0]


def select_tables(tables: Sequence[MappedTable], content: PageContent, *, is_single: bool) -> Selection | None:
    """Return the main table, and each other table that supplies a core field. None if the ads are not cars."""
    if not tables:
        return None
    main = _select_main_table(tables)
    selection = Selection([main], main.ads)
    others = [table for table in tables if table is not main]
    for other in sorted(others, key=lambda table: (table.section, -len(table.ads), -_score_completeness(table.ads))):
        ads = selection.ads
        matches = match_ads(ads, other.ads, is_single=is_single)
        if len(matches) < _MIN_MATCH_SHARE * min(len(ads), len(other.ads)):
            continue
        if _contradicts_price(main, other, matches, content):
            return select_tables(others, content, is_single=is_single)
        gains = [sum(name in matches[index] and name not in ads[index] for index in matches) for name in _CORE_FIELDS]
        if max(gains) >= _MIN_GAIN_SHARE * len(ads):
            selection = Selection([*selection.tables, other], complete_ads(ads, matches))
    rivals = [column for table in selection.tables for column in table.price_rivals]
    is_accepted = (
        main.representation is Representation.SCHEMA_ORG
        or any(column.median > _MIN_RIVAL_PRICE for column in rivals)
        or are_cars(selection.ads, content.market, content.title)
    )
    return selection if is_accepted else None


def _score_completeness(ads: Sequence[Ad]) -> float:
    """Return the mean number of core fields per ad, plus a fraction for the other fields."""
    core_count = sum(compute_fill_rate(ads, name) for name in _CORE_FIELDS)
    field_count = min(sum(map(len, ads)) / len(ads), 20)
    return core_count + compute_fill_rate(ads, "source_id", "url", "vin") + field_count / 100


def _estimate_size(table: MappedTable) -> float:
    """Return the number of distinct ads. A card may hold a copy of its content for each screen size."""
    keys = [
        ad.get("source_id") or ad.get("url") or (ad.get("title"), ad.get("price") or index)
        for index, ad in enumerate(table.ads)
    ]
    weight = 1 if table.price_rivals else 0.5 + 0.5 * compute_fill_rate(table.ads, "price", "odometer")
    if table.representation is Representation.CARDS and "url" not in table.layout.fields:
        weight *= _UNLINKED_CARD_WEIGHT
    return len(set(keys)) * weight


def _select_main_table(tables: Sequence[MappedTable]) -> MappedTable:
    best_section = min(table.section for table in tables)
    tables = [table for table in tables if table.section is best_section]
    tables = [table for table in tables if not any(_is_cache_of(table, other) for other in tables)]
    card_tables = [table for table in tables if table.representation is Representation.CARDS and len(table.ads) > 2]
    if card_tables:
        # State that has nothing in common with the visible cards belongs to something else.
        cards = max(card_tables, key=_estimate_size).ads
        tables = [
            item for item in tables if item in card_tables or item.layout.is_price_visible or match_ads(cards, item.ads)
        ]
    min_size = _MIN_SIZE_SHARE * max(map(_estimate_size, tables))
    return max((table for table in tables if _estimate_size(table) >= min_size), key=_rank_as_main)


def _rank_as_main(table: MappedTable) -> tuple[float, ...]:
    completeness = _score_completeness(table.ads)
    return (
        table.representation is Representation.SCHEMA_ORG,  # earlier crawls stored the ads under its keys
        round(completeness),
        table.representation is Representation.STATE,
        _estimate_size(table),
        completeness,
        -len(table.layout.examined_columns),
    )


def _is_cache_of(table: MappedTable, other: MappedTable) -> bool:
    """Return whether `other` lists entries of the store `table`, which also holds the ads of other queries."""
    store = table.table
    listing = other.table
    if store.parent is None or listing.parent is None or store.graph is not listing.graph or store.is_single:
        return False
    if not (isinstance(store.parent.value, dict) and isinstance(listing.parent.value, list)) or len(other.ads) < 2:
        return False
    return len(match_ads(other.ads, table.ads)) >= max(0.9 * len(other.ads), 0.3 * len(table.ads))


def _is_shown(table: MappedTable) -> bool:
    return table.layout.is_price_visible or table.representation in (Representation.CARDS, Representation.AD_PAGE)


def _contradicts_price(main: MappedTable, other: MappedTable, matches: dict[int, Ad], content: PageContent) -> bool:
    """Return whether `other` shows prices for the same ads, and the page does not show those of `main`."""
    if _is_shown(main) or not _is_shown(other):
        return False
    texts = [main.ads[index].get("price") for index, match in matches.items() if "price" in match]
    prices = [price for text in texts if text and (price := parse_number(text, content.market)) > 0]
    shown = content.visible_amounts.prices
    return sum(int(price) not in shown and round(price) not in shown for price in prices) > len(prices) / 2


def is_own_ad(single: Selection, results: Selection | None, content: PageContent) -> bool:
    """Return whether the page is the own page of the ad in `single`, so that `results` are only teasers."""
    ad = single.ads[0]
    main = single.main
    if main.representation is Representation.STATE and not main.table.is_single:
        return _is_page_subject(ad, content)  # the only item of a list
    has_facts = "odometer" in ad and ("year" in ad or YEAR_IN_TEXT.search(ad.get("title", "")) is not None)
    if results is None or results.main.section is Section.RECOMMENDED:
        is_marked_up = main.representation is Representation.SCHEMA_ORG
        return is_marked_up or has_facts or "vin" in ad or ("year" in ad and "fuel" in ad and "price" in ad)
    is_listed = len(results.ads) > 1 and bool(match_ads([ad], results.ads))
    if main.representation is Representation.AD_PAGE:
        return has_facts and not is_listed and (is_priced([ad]) or bool(main.price_rivals))
    if not has_facts or (is_listed and (not content.url or ad.get("url") != content.url)):
        return False
    # Teasers say less about each car than the page's own ad does. A featured ad says as much as the results.
    is_more_detailed = len(ad) >= _MIN_EXTRA_AD_PAGE_FIELDS + max(map(len, results.ads))
    return _is_page_subject(ad, content) or (is_more_detailed and len(results.ads) <= _MAX_TEASER_COUNT)


def _is_page_subject(ad: Ad, content: PageContent) -> bool:
    """Return whether the page's URL or title identifies `ad`."""
    if content.url:
        has_same_path = ad.get("url", "").partition("?")[0] == content.url.partition("?")[0]
        source_id = ad.get("source_id", "")
        if has_same_path or (len(source_id) > 3 and source_id in content.url):
            return True
    price = parse_number(ad.get("price", "0"), content.market)
    if price > 0 and f"{price:.0f}" in re.findall(r"\d+", _DIGIT_GROUP_SEPARATOR.sub("", content.title)):
        return True
    title = ad.get("title", "")
    return len(title.split()) > 2 and title.casefold() in content.title.casefold()
