"""Distinguishes a page's results from its paid slots and recommendations."""

from enum import IntEnum

from carprice.scraper.extraction.terms import find_terms


class Section(IntEnum):
    """In order of preference."""

    RESULTS = 0
    PAID = 1  # used if the page has no other list: a dealer may call its whole stock "featured"
    RECOMMENDED = 2


def classify_section(name: str) -> Section:
    """Return the section that a key, a class name or a heading names."""
    terms = find_terms(name)
    if "recommended" in terms:
        return Section.RECOMMENDED
    return Section.PAID if "paid" in terms else Section.RESULTS
