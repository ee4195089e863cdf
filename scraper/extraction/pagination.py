"""Finds the total and the next page of a search in its links, its state and its URL."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from carprice.ingest.parsing.lexicon import build_alternation, fold_text, parse_entries
from carprice.ingest.vocabulary import load_vocabulary
from carprice.scraper.crawl.search_urls import set_query_parameter
from carprice.scraper.extraction.page_content import PageContent
from carprice.scraper.extraction.state.graphs import StateGraph
from carprice.scraper.extraction.state.record_lists import Node
from carprice.scraper.extraction.tables import Table
from carprice.scraper.extraction.terms import KEY_CACHE_SIZE, compact_key, find_terms, get_ranks
from carprice.scraper.parsing.document import Page
from carprice.scraper.parsing.pagination_links import find_next_url, has_scripted_next, parse_result_range
from carprice.scraper.parsing.values import parse_count

_MAX_ANCESTORS = 4
_MAX_CONTAINER_DEPTH = 2
_MAX_MEMBERS = 300
_MAX_TOTAL_TEXT_CHARACTERS = 60
_REL_NEXT = re.compile(r"""rel=["']?next["'\s>]""")
_HREF = re.compile(r"""\shref=(?:"([^"]*)"|'([^']*)')""")
_PAGE_IN_PATH = re.compile(
    r"(?<=[/_-])((?:page|pagina|seite|strona|sida|p)[-/:=_]?)(\d{1,5})(?=/|$|\.html?$)", re.IGNORECASE
)
_GROUPED_NUMBER = r"(?<![\d.,])(\d{1,3}(?:[.,'’ ]\d{3}){1,2}|\d{1,7})"
# Separate patterns with literal prefixes scan much faster than one alternation.
_COUNTER_PATTERNS = tuple(
    map(re.compile, (r"<h1\b", r'ount(?<=[cC]ount)(?!ry|y|down)[\w -]{0,30}"', r'otal[\w -]{0,30}"'))
)
_TAG = re.compile(r"<[^<>]*>")
_RANGE_END = re.compile(r" (?:of|von|sur|van|de|di|av|z)\s{1,40}(?:<[^<>]{1,80}>\s{0,40}){0,3}\d")
_NAME_BEFORE_NUMBER = re.compile(r"[^\W\d](?<!found)(?<!\bof)(?<!showing) $")
_CURSOR_PARAMETERS = {"endcursor": "after", "nextpagetoken": "pageToken"}  # by the key of the cursor
_NEXT_PAGE_FIELDS = ("has_next", "next", "cursor")
_MAX_BUTTONS = 1000
_MAX_COUNTERS = 40
_MAX_COUNTER_CHARACTERS = 300
_MIN_TOTAL_SHARE = 0.7  # of the page's ads, some of which may be paid slots that the total omits
_CURRENT_CLASS = re.compile(r"(?<![a-z])(?:active|current|selected)", re.IGNORECASE)


@dataclass
class _PagingState:
    """The pagination fields of a page's state. Their names are those of the `pagination` vocabulary."""

    total: int | None = None
    page_count: int | None = None
    page: int | None = None
    offset: int | None = None
    page_size: int | None = None
    has_next: bool | None = None
    next: str | None = None
    cursor: str | None = None
    cursor_key: str = ""
    offset_key: str = ""


@lru_cache(maxsize=KEY_CACHE_SIZE)
def _classify_key(key: str) -> tuple[str, int] | None:
    """Return the pagination field that `key` names, and the key's rank among its synonyms."""
    compact = compact_key(key)
    names = load_vocabulary("page_keys")["pagination"]
    return next(
        ((name, get_ranks("pagination", name)[compact]) for name in names if compact in get_ranks("pagination", name)),
        None,
    )


class _Member(NamedTuple):
    name: str  # of the pagination field
    rank: int
    key: str
    value: Any


def _iterate_members(container: dict[str, Any], graph: StateGraph, depth: int = 0) -> Iterator[_Member]:
    """Yield the pagination fields of `container` and of its members that group such fields."""
    for key, member in islice(container.items(), _MAX_MEMBERS):
        named = _classify_key(key)
        terms = find_terms(key)
        if not named and "pagination_container" not in terms:
            continue
        value = graph.resolve(member)
        if not isinstance(value, dict):
            if named:
                yield _Member(*named, key, value)
        elif named and (inner := value.get("value") or value.get("href") or value.get("url")):
            yield _Member(*named, key, inner)
        elif depth < _MAX_CONTAINER_DEPTH and terms.isdisjoint(("recommended", "paid", "other_entity")):
            yield from _iterate_members(value, graph, depth + 1)


def _read_paging_state(table: Table, ad_count: int) -> _PagingState:
    state = _PagingState()
    if table.graph is None:
        return state
    ancestors: list[dict[str, Any]] = []
    node: Node | None = table.parent
    while node and len(ancestors) < _MAX_ANCESTORS:
        if isinstance(node.value, dict):
            ancestors.append(node.value)
        node = node.parent
    members = [sorted(_iterate_members(ancestor, table.graph), key=lambda item: -item.rank) for ancestor in ancestors]
    total_levels = (level for level, items in enumerate(members) if any(item.name == "total" for item in items))
    total_level = next(total_levels, len(members))
    for level in reversed(range(len(members))):  # the nearest ancestor and the best synonym are written last
        for name, _, key, value in members[level]:
            # Further out than the total, an absent next page may be that of another list.
            if value or level <= total_level or name not in _NEXT_PAGE_FIELDS:
                _set_field(state, name, key, value, ad_count)
    return state


def find_state_total(table: Table, ad_count: int) -> int | None:
    return _read_paging_state(table, ad_count).total


def _set_field(state: _PagingState, name: str, key: str, value: Any, ad_count: int) -> None:
    if name in _NEXT_PAGE_FIELDS and (value is None or isinstance(value, bool)):
        if name != "cursor" or key.lower().startswith("next"):
            state.has_next = bool(value)
    elif name == "next":
        if isinstance(value, str) and value.startswith(("http", "/", "?")):
            state.next = value
        elif isinstance(value, str) and not value.isdecimal():
            state.cursor = value
        state.has_next = bool(value)
    elif name == "cursor":
        if isinstance(value, str | int) and (not state.cursor or key != "cursor"):
            state.cursor = str(value)
            state.cursor_key = key
    elif name != "has_next" and not isinstance(value, bool) and re.fullmatch(r"\d[\d.,' ]{0,12}", str(value)[:20]):
        number = parse_count(value)
        # A "count" may be the length of this page, and paid slots may add a few ads to the total.
        is_page_length = name == "total" and state.total is not None and number == ad_count
        if number is not None and not is_page_length and (name != "total" or number >= _MIN_TOTAL_SHARE * ad_count):
            setattr(state, name, number)
            if name == "offset":
                state.offset_key = key


def _find_parameter(url: str, name: str) -> tuple[str, str] | None:
    """Return the name and value of the query parameter that holds the pagination field `name`."""
    pairs = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    return next(
        (
            pair
            for pair in pairs
            if (_classify_key(pair[0]) or ("",))[0] == name and (name == "cursor" or _is_count(pair[1]))
        ),
        None,
    )


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 8


def _has_more(state: _PagingState, total: int | None, url: str, ad_count: int) -> bool | None:
    """Return whether the search has another page, or None if the numbers do not tell.

    Pages may be numbered from 0. Then this asks for one page too many, which shows no new ad and ends the crawl.
    """
    if state.has_next is not None:
        return state.has_next
    page = _find_page_number(url) if state.page is None else state.page
    offset_parameter = _find_parameter(url, "offset")
    offset = int(offset_parameter[1]) if offset_parameter else state.offset
    if state.page_count is not None and (page is not None or offset is None):
        return (page or 1) < state.page_count
    if total is None:
        return True if state.cursor and state.cursor_key.lower().startswith("next") else None
    if offset is None:
        offset = ((page or 1) - 1) * (state.page_size or ad_count)
    return offset + _get_step(state, ad_count) < total


def _get_step(state: _PagingState, ad_count: int) -> int:
    """Return the number of results on this page, without its paid slots."""
    return min(ad_count, state.page_size or ad_count)


def _find_page_number(url: str) -> int | None:
    if parameter := _find_parameter(url, "page"):
        return int(parameter[1])
    match = _PAGE_IN_PATH.search(urlsplit(url).path)
    return int(match[2]) if match else None


def _increment_url(url: str, state: _PagingState, ad_count: int) -> str | None:
    """Return `url` with its own page, offset or cursor parameter advanced, or None if it has none."""
    if state.cursor and (parameter := _find_parameter(url, "cursor")):
        return _set_cursor(url, parameter[0], state.cursor)
    if parameter := _find_parameter(url, "page"):
        return set_query_parameter(url, parameter[0], int(parameter[1]) + 1)
    if parameter := _find_parameter(url, "offset"):
        return set_query_parameter(url, parameter[0], int(parameter[1]) + _get_step(state, ad_count))
    parts = urlsplit(url)
    path, replacement_count = _PAGE_IN_PATH.subn(lambda match: f"{match[1]}{int(match[2]) + 1}", parts.path, count=1)
    return parts._replace(path=path).geturl() if replacement_count else None


def _set_cursor(url: str, name: str, cursor: str) -> str:
    url = set_query_parameter(url, name, None)
    return f"{url}{'&' if '?' in url else '?'}{quote(name)}={quote(cursor, safe='')}"


def _guess_url(url: str, state: _PagingState, ad_count: int) -> str:
    """Add the conventional parameter. If the site ignores it, the crawl sees no new ad and ends as incomplete."""
    for position, step in ((state.page, 1), (state.offset, _get_step(state, ad_count))):
        names = [name for name, value in parse_qsl(urlsplit(url).query) if value == str(position)]
        if position and position > 1 and len(names) == 1:  # the URL has the parameter under an unknown name
            return set_query_parameter(url, names[0], position + step)
    if state.page is None and state.page_count is None:
        if state.cursor:
            return _set_cursor(url, _CURSOR_PARAMETERS.get(compact_key(state.cursor_key), "cursor"), state.cursor)
        if state.offset is not None:
            return set_query_parameter(url, state.offset_key, _get_step(state, ad_count))
    return set_query_parameter(url, "page", 1 if state.page == 0 else 2)


def _has_scripted_pager(content: PageContent) -> bool:
    """Return whether a control without a URL leads to more results."""
    if has_scripted_next(content.markup):
        return True
    phrases = tuple(get_ranks("text", "load_more"))
    texts = ("".join(islice(button.itertext(), 5)) for button in islice(content.root.iter("button"), _MAX_BUTTONS))
    return any(compact_key(text).startswith(phrases) for text in texts)


def _find_rel_next(content: PageContent) -> str | None:
    markup = content.source.markup
    if relation := _REL_NEXT.search(markup):
        tag = markup[markup.rfind("<", 0, relation.start()) : markup.find(">", relation.start())]
        if href := _HREF.search(tag):
            return content.resolve_url(html.unescape(href[1] or href[2] or ""))
    return None


def _find_numbered_link(content: PageContent) -> str | None:
    """Return the link whose text is the number after that of a pager's current page."""
    for link in content.root.iter("a"):
        text = "".join(link.itertext()).strip() if len(link) <= 1 else ""
        if not _is_count(text):
            continue
        item = link if link.getprevious() is not None or (link.getparent().text or "").strip() else link.getparent()
        previous = item.getprevious()
        if previous is None or "".join(previous.itertext()).strip() != str(int(text) - 1):
            continue
        elements = list(islice(previous.iter("*"), 4))
        is_marked = any(
            element.get("aria-current") or _CURRENT_CLASS.search(element.get("class", "")) for element in elements
        )
        if (is_marked or not any(element.get("href") for element in elements)) and link.get("href"):
            return content.resolve_url(link.get("href"))
    return None


@cache
def _get_total_pattern() -> re.Pattern[str]:
    nouns = build_alternation(parse_entries(load_vocabulary("page_keys")["text"]["result_nouns"]))
    return re.compile(rf"{_GROUPED_NUMBER} (?:[^\W\d]+ )??{nouns}")


def _strip_tags(markup: str) -> str:
    return " ".join(html.unescape(_TAG.sub(" ", markup)).split())


def find_text_total(content: PageContent, ad_count: int) -> int | None:
    """Return the number in "1 - 25 of 940", or in a heading or counter such as "940 results"."""
    markup = content.source.markup
    for match in islice(_RANGE_END.finditer(markup), _MAX_COUNTERS):
        window = markup[max(match.start() - _MAX_COUNTER_CHARACTERS, 0) : match.end() + _MAX_TOTAL_TEXT_CHARACTERS]
        if total := parse_result_range(_strip_tags(window), ad_count):
            return total
    totals = []
    for start in islice(_iterate_counters(markup), _MAX_COUNTERS):
        text = _strip_tags(markup[start : start + _MAX_COUNTER_CHARACTERS].partition(">")[2])
        text = fold_text(text[:_MAX_TOTAL_TEXT_CHARACTERS])
        number = _get_total_pattern().search(text)
        # In "Golf 2019 cars" the number is a year, and in "Peugeot 208 cars" a model.
        if number and not _NAME_BEFORE_NUMBER.search(text[: number.start()]):
            totals.append(parse_count(number[1]) or 0)
    # Filters show the counts of subsets.
    return max((total for total in totals if total >= _MIN_TOTAL_SHARE * ad_count), default=None)


def _iterate_counters(markup: str) -> Iterator[int]:
    """Yield a position in the start tag of each main heading, and of each element that is named as a counter."""
    return (match.end() for pattern in _COUNTER_PATTERNS for match in pattern.finditer(markup))


def add_pagination(page: Page, table: Table, content: PageContent, *, may_overrun: bool = False) -> None:
    """Set the total and the next page of `page`, whose ads came from `table`.

    With `may_overrun`, the URL's own page or offset is advanced even if nothing tells whether more ads follow.
    """
    ad_count = len(page.ads)
    state = _read_paging_state(table, ad_count)
    page.total = state.total
    if page.total is None and not content.is_json:
        page.total = find_text_total(content, ad_count)
    if not ad_count:
        return
    url = content.url or ""
    has_more = _has_more(state, page.total, url, ad_count)
    next_url = _find_rel_next(content) or (state.next and content.resolve_url(state.next))
    if not next_url and (has_more or (may_overrun and has_more is None)) and table.graph:
        next_url = _increment_url(url, state, ad_count)  # saves parsing the HTML
    is_last = has_more is False and (state.has_next is not None or state.page_count is not None)
    if not (next_url or is_last or content.is_json):
        next_url = find_next_url(content.markup) or _find_numbered_link(content)
        if not next_url and has_more is None:
            has_more = _has_scripted_pager(content)
    if not next_url and has_more and url:
        next_url = _increment_url(url, state, ad_count)
        if not next_url and (page.total is not None or state != _PagingState()):
            next_url = _guess_url(url, state, ad_count)
    # The "next" arrow of an image gallery links to its ad.
    if next_url and next_url != url and all(ad.get("url") != next_url for ad in page.ads):
        page.next_url = next_url
    page.scripted_next = bool(has_more) and not page.next_url
    if page.next_url and page.total is not None and page.total <= ad_count:
        page.total = None  # it was the length of this page
