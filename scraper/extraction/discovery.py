"""Finds the ads of a page for which no layout is known."""

from collections.abc import Sequence

from carprice.scraper.extraction.ads import are_cars, compute_fill_rate, is_priced
from carprice.scraper.extraction.dom.cards import CardSelector, find_card_selectors, find_single_card_selectors
from carprice.scraper.extraction.errors import AmbiguousPriceError, NoResultListError, PriceCandidate
from carprice.scraper.extraction.layout import Representation, format_column, format_locator
from carprice.scraper.extraction.learning import MappedTable, learn_table, may_hold_cars
from carprice.scraper.extraction.page_content import PageContent
from carprice.scraper.extraction.pagination import find_state_total
from carprice.scraper.extraction.sections import Section
from carprice.scraper.extraction.table_selection import Selection, is_own_ad, select_tables
from carprice.scraper.extraction.tables import Table, create_ad_page_table, find_state_tables, select_card_tables

_MAX_PROBED_TABLES = 400
_MAX_LEARNED_TABLES = 8
_MAX_LAYOUT_COLUMNS = 4
_MAX_AD_PAGE_TEASERS = 24
_MIN_PAGE_SIZE = 10
_SAMPLE_COUNT = 2


def discover_ads(
    content: PageContent, marked_up: MappedTable | None, *, is_ad_page: bool
) -> tuple[Selection, bool] | None:
    """Return the selected tables and whether the page is one ad's own, or None if it has no cars."""
    state_tables = sorted(find_state_tables(content), key=lambda table: (not table.is_single, -len(table.records)))
    state_tables = state_tables[:_MAX_PROBED_TABLES]
    card_tables = _probe_cards(content, find_card_selectors(content.segments))
    lists = _learn_tables(_probe([table for table in state_tables if not table.is_single], content), content)
    lists += _learn_tables(card_tables, content)
    singles = [
        table for table in lists if len(table.ads) == 1 and table.table.graph and table.section is Section.RESULTS
    ]
    # A priceless list stays, as another representation may have its prices.
    lists = [table for table in lists if not is_priced(table.ads) or are_cars(table.ads, content.market, content.title)]
    if marked_up:
        (singles if len(marked_up.ads) == 1 else lists).append(marked_up)
    results = None if is_ad_page else select_tables(lists, content, is_single=False)

    if results is None or results.main.section is not Section.RESULTS or not _is_long_list(results):
        singles += _learn_tables(_probe([table for table in state_tables if table.is_single], content), content)
        singles += _learn_tables([create_ad_page_table(content, card_tables)], content)
    single = select_tables(singles, content, is_single=True)
    if single and not is_ad_page and not is_own_ad(single, results, content):
        single = None
    if results is None and not is_ad_page:
        results = _find_single_card(content, single)
        single = None if results else single
    selection = single or results
    if selection is None:
        return None
    if selection.main.section is Section.RECOMMENDED:
        raise NoResultListError(len(selection.ads))
    if not is_priced(selection.ads):
        raise _create_price_error(selection, singles if single else lists)
    return selection, single is not None


def _is_long_list(results: Selection) -> bool:
    """Return whether `results` has more ads than the teasers on an ad's own page, or a total above its length."""
    total = find_state_total(results.main.table, len(results.ads))
    return len(results.ads) > _MAX_AD_PAGE_TEASERS or (total or 0) > len(results.ads) >= _MIN_PAGE_SIZE


def find_ad_page_table(content: PageContent) -> Table:
    return create_ad_page_table(content, _probe_cards(content, find_card_selectors(content.segments)))


def _probe(tables: Sequence[Table], content: PageContent) -> list[Table]:
    return [table for table in tables if may_hold_cars(table, content)]


def _probe_cards(content: PageContent, selectors: Sequence[CardSelector]) -> list[Table]:
    tables = [table for selector in selectors for table in select_card_tables(content, selector)]
    return _probe([table for table in tables if not _is_page_layout(table)], content)


def _is_page_layout(table: Table) -> bool:
    """Return whether the cards are the columns of a page, one of which has its main heading."""
    return len(table.records) <= _MAX_LAYOUT_COLUMNS and any(card.find(".//h1") is not None for card in table.records)


def _learn_tables(tables: Sequence[Table], content: PageContent) -> list[MappedTable]:
    """Learn the largest tables, and none from a worse section than one that has priced cars."""
    learned: list[MappedTable] = []
    for table in sorted(tables, key=lambda table: (table.section, -len(table.records)))[:_MAX_LEARNED_TABLES]:
        if any(other.section < table.section and is_priced(other.ads) for other in learned):
            break
        if mapped := learn_table(table, content):
            learned.append(mapped)
    return learned


def _find_single_card(content: PageContent, single: Selection | None) -> Selection | None:
    """Return the card of a search with one result, which links to its ad where an ad's own page does not."""
    if single and single.main.representation is not Representation.AD_PAGE:
        return None
    tables = _learn_tables(_probe_cards(content, find_single_card_selectors(content.segments)), content)
    tables = [table for table in tables if compute_fill_rate(table.ads, "year", "odometer")]
    if single:
        facts = [single.ads[0].get(name) for name in ("price", "odometer")]
        tables = [
            table
            for table in tables
            if [table.ads[0].get(name) for name in ("price", "odometer")] == facts
            and table.ads[0].get("url") not in (None, content.url)
            and _has_linked_title(table)
        ]
    return select_tables(tables, content, is_single=False)


def _has_linked_title(table: MappedTable) -> bool:
    title = table.ads[0].get("title")
    links = (link for card in table.table.records for link in card.iter("a"))
    return title is not None and any(title in " ".join(" ".join(link.itertext()).split()) for link in links)


def _create_price_error(selection: Selection, tables: Sequence[MappedTable]) -> AmbiguousPriceError:
    ambiguous = [table for table in (*selection.tables, *tables) if table.price_rivals]
    # Only visible values have a selector.
    table = min(ambiguous, key=lambda item: item.representation is Representation.STATE, default=selection.main)
    candidates = [
        PriceCandidate(
            format_column(column.path, table.representation),
            list(column.cells.values())[:_SAMPLE_COUNT],
            None if table.representation is Representation.STATE else column.path[0],
        )
        for column in table.price_rivals
    ]
    card_selector = format_locator(table.layout.locator) if table.representation is Representation.CARDS else None
    return AmbiguousPriceError(len(selection.ads), candidates, card_selector)
