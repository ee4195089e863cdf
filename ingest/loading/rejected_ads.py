"""Finds the stored ads that the rejected rows of a snapshot may describe. Their absence is not proven.

A row is compared as a set of cells, without their columns, because those of a malformed row are shifted.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, Row, select

from carprice.db.bulk_copy import format_id_array, read_table
from carprice.db.schema.corrections import build_source_columns_sql
from carprice.db.schema.imports import rejected_records
from carprice.ingest.names.stored_names import read_known_models
from carprice.ingest.records import RejectCode

IDENTIFIER_COLUMNS = ("source_id", "url", "vin")
# The cell of a malformed row can hold several of the file's cells.
CELL_DELIMITER = re.compile(r'[,;|\t\n"]')
# A year, a month and year, or a spreadsheet's 2019.0. A full date is more often the day of the export.
YEAR_CELL = re.compile(r"(?:\d\d?[./-])?((?:19|20)\d\d)(?:\.0|[/-]\d\d)?")
WORD = re.compile(r"\w+")
DIGITS = re.compile(r"\d+")
MIN_NAME_LENGTH = 3
ADS_SQL = f"""SELECT {build_source_columns_sql(["ad_id", "year", "make", "model", *IDENTIFIER_COLUMNS])}
    FROM ad_records WHERE ad_id = ANY(CAST(:ad_ids AS bigint[]))"""


@dataclass(frozen=True)
class RejectedAds:
    ad_ids: np.ndarray  # the ads that a rejected row may describe
    has_unreadable_row: bool  # a row has no identifier or fact left, so it may describe any ad


class _CarFacts(NamedTuple):
    years: frozenset[int]
    name_words: frozenset[str]


class RejectedAdFinder:
    """Compares rejected rows with stored ads: by identifier, or else by year and name."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def find_ads(self, run_id: int, previous_run_id: int | None, missing_ad_ids: np.ndarray) -> RejectedAds:
        """Compare the rows that run `run_id` rejected with the ads that it lacks.

        `previous_run_id` is the last applied snapshot. An unreadable row that it had too is a footer or a heading.
        """
        if not (rejects := self._load_rejects(run_id)):
            return RejectedAds(missing_ad_ids[:0], has_unreadable_row=False)
        ads_by_identifier, ads_by_facts = self._index_ads(missing_ad_ids)
        identifier_masks = set(filter(None, map(_get_identifier_mask, ads_by_identifier)))
        ad_name_words = {word for facts in ads_by_facts for word in facts.name_words}

        ad_ids: set[int] = set()
        row_facts: set[_CarFacts] = set()
        unreadable_masks: Counter[frozenset[str]] = Counter()
        for reject in rejects:
            cells = _split_cells(reject.record)
            identified_ad_ids = [ad_id for cell in cells for ad_id in ads_by_identifier.get(cell, ())]
            ad_ids.update(identified_ad_ids)
            candidate_identifiers = cells - self._known_names - ad_name_words
            if not identifier_masks.isdisjoint(map(_get_identifier_mask, candidate_identifiers)):
                continue  # its identifier is readable, so it describes no other ad
            facts = _extract_facts(cells, self._known_names, ad_name_words)
            if facts.years or facts.name_words:
                row_facts.add(facts)
            elif reject.code and not identified_ad_ids:  # without a code, it may be a total or a header
                unreadable_masks[_get_record_mask(reject.record)] += 1

        for ad_facts, fact_ad_ids in ads_by_facts.items():
            if any(_are_compatible(ad_facts, facts) for facts in row_facts):
                ad_ids.update(fact_ad_ids)
        if unreadable_masks and previous_run_id:
            # Two rows of which no cell was kept are not known to be the same row.
            previous_records = [reject.record for reject in self._load_rejects(previous_run_id) if reject.record]
            unreadable_masks -= Counter(map(_get_record_mask, previous_records))
        return RejectedAds(np.fromiter(ad_ids, np.int64), has_unreadable_row=bool(unreadable_masks))

    @cached_property
    def _known_names(self) -> set[str]:
        """Return the stored makes and models that cannot be mistaken for a number or a unit."""
        models_by_make = read_known_models(self._connection)
        names = {name.casefold() for make, models in models_by_make.items() for name in (make, *models)}
        return set(filter(_is_distinctive_name, names))

    def _load_rejects(self, run_id: int) -> list[Row]:
        may_be_car = rejected_records.c.code.is_distinct_from(RejectCode.NOT_A_CAR.value)
        query = select(rejected_records.c.code, rejected_records.c.record).filter_by(run_id=run_id).where(may_be_car)
        rejects = self._connection.execute(query)
        # An invalid row with no cell is a blank one.
        return [reject for reject in rejects if reject.record or reject.code != RejectCode.INVALID]

    def _index_ads(self, ad_ids: np.ndarray) -> tuple[dict[str, list[int]], dict[_CarFacts, list[int]]]:
        ads_by_identifier: dict[str, list[int]] = defaultdict(list)
        ads_by_facts: dict[_CarFacts, list[int]] = defaultdict(list)
        for ad in read_table(self._connection, ADS_SQL, {"ad_ids": format_id_array(ad_ids)}).to_pylist():
            for identifier in filter(None, map(ad.get, IDENTIFIER_COLUMNS)):
                ads_by_identifier[identifier.casefold()].append(ad["ad_id"])
            years = frozenset(filter(None, [ad["year"]]))
            name_words = _split_words(filter(None, [ad["make"], ad["model"]]))
            ads_by_facts[_CarFacts(years, name_words)].append(ad["ad_id"])
        return ads_by_identifier, ads_by_facts


def _extract_facts(cells: set[str], known_names: set[str], ad_name_words: set[str]) -> _CarFacts:
    years = frozenset(int(match[1]) for cell in cells if (match := YEAR_CELL.fullmatch(cell)))
    words = _split_words(cells)
    names = (words & known_names) | frozenset(filter(_is_distinctive_name, words & ad_name_words))
    # A word such as "3" names no car by itself, but counts beside one that does.
    return _CarFacts(years, names | (words & ad_name_words) if names else names)


def _are_compatible(left: _CarFacts, right: _CarFacts) -> bool:
    """Return whether each fact that is present on both sides has a value in common."""
    is_other_year = left.years and right.years and left.years.isdisjoint(right.years)
    is_other_name = left.name_words and right.name_words and left.name_words.isdisjoint(right.name_words)
    return not (is_other_year or is_other_name)


def _is_distinctive_name(name: str) -> bool:
    return not name.isdigit() and (len(name) >= MIN_NAME_LENGTH or not name.isalpha())


def _get_identifier_mask(cell: str) -> str | None:
    """Return the digit mask of `cell`, such as `s-0` for `s-1042`, or None for a number, which may be a price."""
    mask = DIGITS.sub("0", cell)
    return mask if "0" in mask and any(map(str.isalpha, mask)) else None


def _get_record_mask(record: Mapping[str, str]) -> frozenset[str]:
    return frozenset(DIGITS.sub("0", value) for value in record.values() if value)


def _split_cells(record: Mapping[str, str]) -> set[str]:
    values = [value.casefold() for value in record.values() if value]
    return {cell.strip() for value in values for cell in (value, *CELL_DELIMITER.split(value))}


def _split_words(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(word for text in texts for word in WORD.findall(text.casefold()))
