"""Splits a page of classified ads into single ads, each with its section heading."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from carprice.ingest.names import classify_name, split_name
from carprice.ingest.parsing.lexicon import get_lexicon
from carprice.ingest.pii import redact_text
from carprice.ingest.readers.classifieds.field_extraction import get_price_pattern
from carprice.ingest.readers.classifieds.patterns import YEAR, find_non_car_reason, get_pattern, normalize_characters

_BULLET = re.compile(r"(?:[•●▪■►*>]+ ?|[-–—] |\d{1,3}[.)] (?=\D|\d{4}))")
_BLANK_OR_RULE = re.compile(r"[\W_]*")
_SENTENCE_END = re.compile(r"(?<=[.;!]) +(?=\S)|(?<=\d{4}) +(?=[A-Z'])| +[•|] +")
_AD_PREFIX = re.compile(rf"(?:\W*{get_pattern('for_sale')})*\W*(?P<year>(?:{YEAR}|\d\d)\b\W*)?")
_FOR_SALE = re.compile(get_pattern("for_sale"))
_ANY_YEAR = re.compile(rf"\b{YEAR}\b|'\d\d\b")
_DAY = r"\b\d\d?(?:st|nd|rd|th|er)?"
_DATE = re.compile(
    rf"\b{YEAR}([-/.])\d\d?\1\d|{_DAY}([-/.])\d\d?\2{YEAR}|(?P<written_out>(?:{_DAY} [a-z]+|[a-z]+\.? {_DAY}),? {YEAR})"
)
_MAX_HEADING_WORD_COUNT = 6


@dataclass
class AdSegment:
    """The text of one ad, accumulated line by line."""

    line: int
    heading: str
    fragments: list[str] = field(default_factory=list)
    has_car: bool = False
    has_price: bool = False
    has_contact: bool = False

    def append(self, fragment: str) -> None:
        self.fragments.append(fragment)
        self.has_car = self.has_car or classify_name(fragment) in ("title", "model")
        # A price or a phone number may be wrapped across two lines.
        tail = " ".join(self.fragments[-2:])
        self.has_price = self.has_price or _has_price(tail)
        self.has_contact = self.has_contact or redact_text(tail) != tail

    @property
    def is_complete(self) -> bool:
        return self.has_price or self.has_contact

    @property
    def text(self) -> str:
        # Rejoin hyphenated words at line breaks; "Mercedes-" keeps its hyphen before "Benz".
        joined = re.sub(r"(?<=[^\W\d])-\n(?=[a-zà-ÿ])", "", "\n".join(self.fragments))
        return re.sub(r"(?<=\w-)\n", "", joined).replace("\n", " ")


def segment_ads(text: str) -> Iterator[AdSegment]:
    """Yield the ads of `text` in order."""
    segment: AdSegment | None = None
    heading = ""
    follows_blank_line = True
    for line_number, raw_line in enumerate(re.split(r"\r\n|[\r\n]", text), 1):
        line = " ".join(raw_line.replace("\ufeff", "").split())
        if _BLANK_OR_RULE.fullmatch(line) or (segment is None and _is_dateline(line)):
            follows_blank_line = True
            continue
        if _is_heading(line, segment, follows_blank_line):
            heading = line
            follows_blank_line = True
            if segment:
                yield segment
            segment = None
            continue
        bullet = _BULLET.match(line)
        for index, fragment in enumerate(_split_inline_ads(line[bullet.end() :] if bullet else line)):
            if segment is None or index or _starts_new_ad(fragment, segment, follows_blank_line or bool(bullet)):
                if segment:
                    yield segment
                segment = AdSegment(line_number, heading)
            segment.append(fragment)
        follows_blank_line = False
    if segment:
        yield segment


def _has_price(text: str) -> bool:
    return bool(get_price_pattern().search(normalize_characters(text)))


def _is_dateline(line: str) -> bool:
    """Return whether `line` is a publication or export date, whose year must not become the first car's."""
    normalized = normalize_characters(line)
    date = _DATE.search(normalized)
    if not date or (date["written_out"] and not get_lexicon("month").find_first(date["written_out"])):
        return False
    remainder = line[: date.start()] + line[date.end() :]  # March is also a Nissan
    return not (split_name(remainder).make or _has_price(line) or re.search(get_pattern("year", "before"), normalized))


def _is_heading(line: str, segment: AdSegment | None, follows_blank_line: bool) -> bool:
    words = re.findall(r"\w+", line)
    if len(words) > _MAX_HEADING_WORD_COUNT or re.search(r"[\d@,]", line) or split_name(line).model:
        return False
    if segment and not segment.is_complete and not follows_blank_line:
        return False
    if line.isupper() or line.endswith(":") or classify_name(line) == "make":
        return True
    return follows_blank_line and line[-1] != "." and not line[0].islower() and (segment is None or segment.is_complete)


def _match_leading_car_name(text: str) -> tuple[bool, bool]:
    """Return whether `text` possibly starts with a car's name, and whether it certainly does."""
    prefix = _AD_PREFIX.match(normalize_characters(text))
    words = text[prefix.end() if prefix else 0 :].split()
    has_make_or_model = any(classify_name(" ".join(words[:count])) in ("make", "model") for count in (1, 2, 3))
    if not has_make_or_model and not classify_name("".join(words[:1])):
        return False, False
    name = split_name(" ".join(words[:6]))
    return True, name.is_certain or bool(name.not_a_car) or bool(name.model and prefix and prefix["year"])


def _starts_new_ad(line: str, segment: AdSegment, follows_blank_line: bool) -> bool:
    """Return whether `line` starts a new ad, rather than continuing `segment`."""
    may_start_with_car, starts_with_car = _match_leading_car_name(line)
    if starts_with_car:
        return segment.has_car or segment.is_complete or follows_blank_line
    first_words = " ".join(line.split()[:2])
    has_opening_phrase = not line[0].islower() and bool(
        find_non_car_reason(first_words) or _FOR_SALE.match(normalize_characters(line))
    )
    has_price = _has_price(line)
    has_year = bool(_ANY_YEAR.search(line))
    if follows_blank_line:
        # Double-spaced text also has blank lines inside its ads.
        is_continuation = segment.fragments[-1].endswith(",") or not segment.is_complete
        is_continuation = is_continuation or line[0].islower() or len((redact_text(line) or "").split()) < 2
        return (
            has_opening_phrase
            or may_start_with_car
            or (has_price and has_year and segment.has_car)
            or not is_continuation
        )
    if not segment.is_complete or line[0].islower():
        return False
    if has_year and split_name(line).model:
        return True
    has_contact = redact_text(line) != line
    if (
        segment.has_contact
        and len(line.split()) > 3
        and (has_contact or has_opening_phrase or (has_price and segment.has_price))
    ):
        return len((redact_text(line) or "").split()) > 2
    return (may_start_with_car and (has_price or has_year)) or (
        has_price and segment.has_price and (has_year or has_opening_phrase)
    )


def _split_inline_ads(line: str) -> Iterator[str]:
    """Split a `line` that contains several ads, or a dealer's list of cars."""
    start = 0
    checked_offset = 0
    is_complete = False
    for boundary in _SENTENCE_END.finditer(line):
        sentence = line[max(start, checked_offset - 20) : boundary.start()]
        is_complete = is_complete or _has_price(sentence) or redact_text(sentence) != sentence
        checked_offset = boundary.start()
        if is_complete and _match_leading_car_name(line[boundary.end() : boundary.end() + 100])[1]:
            yield line[start : boundary.start()]
            start = boundary.end()
            is_complete = False
    yield line[start:]
