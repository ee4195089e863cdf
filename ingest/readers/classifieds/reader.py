"""Converts classified ads and one-line car descriptions to records."""

import re
from dataclasses import replace

from carprice.core.errors import CarpriceError
from carprice.ingest.names import classify_name, split_name
from carprice.ingest.pii import redact_text
from carprice.ingest.readers.classifieds.field_extraction import FieldExtractor
from carprice.ingest.readers.classifieds.patterns import find_non_car_reason
from carprice.ingest.readers.classifieds.queries import separate_numbers, ungroup_digits
from carprice.ingest.readers.classifieds.segmentation import segment_ads
from carprice.ingest.records import Records, Reject, RejectCode

MAX_AD_CHARACTERS = 3000
# Both are keys of [other_ads] in vocabulary/classifieds.toml.
_GENERIC_REASON = "not an ad for a car"
_WANTED_AD_REASON = "a wanted ad"
_CORE_FIELDS = ("year", "odometer", "price")


def read_classified_ads(text: str) -> Records:
    """Return one record per car for sale in `text`. Headings are skipped, and every other ad is a reject."""
    cars = []
    lines = []
    rejects = []
    line = 0
    for segment in segment_ads(text):
        # A line number identifies a record, so a second ad on the same line takes the next number.
        line = max(segment.line, line + 1)
        ad_text = segment.text
        if len(ad_text) > MAX_AD_CHARACTERS:
            length_reason = f"over {MAX_AD_CHARACTERS:,} characters, too long for a classified ad"
            rejects.append(_build_reject(line, length_reason, ad_text, RejectCode.MALFORMED))
            continue
        fields = FieldExtractor(ad_text).extract_fields()
        if classify_name(segment.heading) == "make" and classify_name(fields.get("title", "")) not in ("make", "title"):
            fields["title"] = f"{split_name(segment.heading).make} {fields.get('title', '')}"
        if reason := _find_reject_reason(ad_text, fields, segment.heading):
            rejects.append(_build_reject(line, reason, ad_text, RejectCode.NOT_A_CAR))
        elif fields.keys().isdisjoint(_CORE_FIELDS):
            rejects.append(_build_reject(line, "no year, odometer or price", ad_text, RejectCode.INVALID))
        else:
            cars.append(fields | {"description": redact_text(ad_text)})
            lines.append(line)
    return replace(Records.from_fields(cars, lines), unreadable=rejects)


def extract_car_fields(text: str) -> dict[str, str]:
    """Return the text of each field of a description such as "2016 Toyota Camry LE, 40,000 miles"."""
    if len(text) > MAX_AD_CHARACTERS:
        raise CarpriceError(
            f"A car's description must have at most {MAX_AD_CHARACTERS:,} characters, got {len(text):,}. "
            "Put several cars in a file."
        )
    fields = FieldExtractor(separate_numbers(text)).extract_fields(is_query=True)
    fields |= {name: ungroup_digits(fields[name]) for name in ("odometer", "price") if name in fields}
    if not fields:
        raise CarpriceError('The text describes no car. Expected text such as "2016 Toyota Camry LE, 40,000 miles".')
    return fields


def _build_reject(line: int, reason: str, ad_text: str, code: RejectCode) -> Reject:
    return Reject(line, reason, {"text": redact_text(ad_text[:MAX_AD_CHARACTERS]) or ""}, code)


def _find_reject_reason(ad_text: str, fields: dict[str, str], heading: str) -> str | None:
    """Return why the ad does not offer a car for sale, or None if it does."""
    title = fields.get("title", "")
    name = split_name(title)
    if name.not_a_car:
        return name.not_a_car
    core_field_count = sum(field in fields for field in _CORE_FIELDS)
    has_all_core_fields = core_field_count == len(_CORE_FIELDS)

    # Only the start of the ad is searched, because car ads also mention "new tyres" or a "house move".
    text_before_title = ad_text[: max(ad_text.find(title.split()[0]), 0)] if title else ""
    title_start = re.split(r"(?i) (?:with|avec|new) ", title)[0]
    ad_reason = find_non_car_reason(text_before_title) or find_non_car_reason(title_start)
    if ad_reason and not (name.is_certain and has_all_core_fields and ad_reason != _WANTED_AD_REASON):
        return ad_reason

    # A section's end is often unmarked, so a complete car ad overrides the heading.
    heading_reason = find_non_car_reason(heading)
    overrides_heading = (name.model and has_all_core_fields) or (heading_reason == _GENERIC_REASON and name.is_certain)
    if heading_reason and not overrides_heading:
        return heading_reason

    if name.is_certain:
        return None
    has_specifications = "odometer" in fields or "engine" in fields or "transmission" in fields
    if name.make and (has_specifications or ("year" in fields and not find_non_car_reason(ad_text))):
        return None
    if "odometer" in fields and core_field_count > 1 and not find_non_car_reason(ad_text):
        return None
    return _GENERIC_REASON
