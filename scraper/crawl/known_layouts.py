"""The layouts that the generic extractor has learned for one kind of page of a search."""

from collections.abc import Callable, Sequence

from carprice.scraper.extraction import PageLayout
from carprice.scraper.extraction.layout import Representation
from carprice.scraper.items import LayoutJson
from carprice.scraper.parsing.document import Page

# A site may serve several layouts at once, as in an A/B test or on a last page with one ad.
MAX_LAYOUTS = 3


class KnownLayouts:
    """Reuses the `stored` layouts of the previous crawl, and records whether a page needed another one."""

    def __init__(self, stored: Sequence[LayoutJson] = (), *, has_stored_ads: bool = False) -> None:
        self._unused = [layout for layout in map(PageLayout.from_json, stored) if layout]
        self._used: list[PageLayout] = []  # in order of first use
        self._has_stored_ads = has_stored_ads
        self._stored_count = len(self._unused)
        self.is_relearned = False  # the stored ads were read with another layout than some page of this crawl

    @property
    def may_change_keys(self) -> bool:
        """Whether an ad may have other identifiers than those with which it was stored."""
        return self.is_relearned or self._stored_count > 1

    def parse_page(self, parse: Callable[[PageLayout | None], Page]) -> Page:
        """Return the page that `parse` gives with the first layout that fits, or else with a newly learned one."""
        candidates = [*self._used, *self._unused][:MAX_LAYOUTS]
        for index, layout in enumerate(candidates):
            page = parse(layout)
            if page.is_relearned:
                continue
            if page.layout and index < len(self._used):
                self._used[index] = page.layout  # it may have gained a column
            elif page.layout:
                self._unused.remove(layout)
                self._used.append(page.layout)
            return page
        if not candidates:
            page = parse(None)
        if page.layout:
            # Without a stored layout, the stored ads came from schema.org markup, a parser or selectors.
            is_schema_org = page.layout.tables[0].locator.representation is Representation.SCHEMA_ORG
            self.is_relearned |= self._has_stored_ads and bool(candidates or not is_schema_org)
            self._used[MAX_LAYOUTS - 1 :] = [page.layout]
        return page

    def to_json(self) -> list[LayoutJson]:
        """Return the layouts for the next crawl: those that were used, or the stored ones if none was."""
        return [layout.to_json() for layout in self._used or self._unused]
