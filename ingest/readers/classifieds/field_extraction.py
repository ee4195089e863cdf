"""Extracts the text of each field, such as price, odometer and year, from one ad. The cleaning layer parses it."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from carprice.core.markets import get_currencies
from carprice.ingest.names import split_name
from carprice.ingest.parsing.lexicon import build_alternation, parse_entries
from carprice.ingest.parsing.prices import get_currency_symbols
from carprice.ingest.parsing.regex import PrefilteredPattern
from carprice.ingest.pii import redact_text
from carprice.ingest.readers.classifieds.patterns import YEAR, get_pattern, normalize_characters
from carprice.ingest.readers.classifieds.queries import normalize_query_title
from carprice.ingest.vocabulary import load_vocabulary

_MASK = "\0"
_TOKEN_START = r"(?<![\w.,'/-])"
_NUMBER_START = r"(?<![\d.,'])"
_NUMBER = r"\d+(?:[.,']\d+)*"
_SCALE = r"(?: ?(?:k|m|lakhs?|lacs?|cr|crores?|millions?|mille|grand|thousand|млн|тыс)\b|l\b|[万萬만])"
# A space groups thousands only once in a distance, so the 3 of "Clio 3 120 000 km" stays with the Clio.
_DISTANCE_SCALE = rf"(?: ?k(?!m\b|ms|il)| ?{get_pattern('odometer', 'scale')}|[万萬만])"
_DISTANCE = rf"(?:\d{{1,3}}[ ,.']?x{{3}}|\d{{1,3}} \d{{3}}(?!\d)|{_NUMBER}){_DISTANCE_SCALE}?"
_AMOUNT = rf"(?:\d{{1,3}}(?: \d{{3}}){{1,2}}(?!\d|[-.]\d{{3}})(?:,\d\d\b)?|{_NUMBER}){_SCALE}?"
_LARGE_NUMBER_LOOKAHEAD = rf"(?!{YEAR}\b(?![.,]\d))(?=\d{{4}}|\d+[ .,']\d\d,?\d|{_NUMBER}{_SCALE})"
_DAY_AND_MONTH = r"(?:(?:\d\d?[/.-]){1,2})?"
_CLAUSE_END = re.compile(r"[;:!|•()\0]|,(?!\d)|(?<!\d),|\.(?!\w)|\s[-–—]+\s")
_NUMBER_AFTER_WORD = re.compile(r"(?<=[a-z])\W{1,3}(\d+)\b(?![.,]\d{3})")
_TRAILING_NUMBER = re.compile(r"(?<![a-zA-Z\d])\d+$")
_BADGE_CLAUSE = re.compile(r"(?!(?:AC|PS|PW|PL|CD|AT|MT|CT|OK|OBO|ONO|TBE|FSH|MOT|VGC)$)[A-Z][A-Z-]{1,3}")


@cache
def get_price_pattern() -> PrefilteredPattern:
    """Return the pattern of an amount with a currency, or with a word that marks it as a price."""
    # Most other codes, such as ESP or SLE, mean something else in an ad.
    signs = [sign for sign, code in get_currency_symbols().items() if get_currencies()[code].signs]
    currency_word = build_alternation(sign for sign in signs if sign[0].isalpha())
    symbol = "[" + "".join(sign for sign in signs if len(sign) == 1 and not sign.isalpha()) + "]"
    patterns = (
        rf"{_TOKEN_START}(?!{YEAR} ?{symbol} ?\d){_AMOUNT} ?{symbol}(?!\d)",
        # Where the dollar or pound comes first, spaces do not group: the digits after a space are a phone number.
        rf"(?:\b[a-z]{{1,2}}(?=\$))?[$£] ?{_NUMBER}(?: [05]00\b(?!-))?{_SCALE}?",
        rf"{symbol} ?{_AMOUNT}",
        # "RS 4" and "RS 2016" are cars.
        rf"(?:{currency_word}[.:]? ?|\b[rn] ?(?=\d\d+[ ,]?\d{{3}})){_LARGE_NUMBER_LOOKAHEAD}{_AMOUNT}",
        rf"{_TOKEN_START}{_AMOUNT} ?(?:{currency_word}|f ?cfa\b|e\b(?<=\d\d0e)|/-)"
        rf"(?!\.? ?\d{{1,3}}[ ,.]?\d{{3}}\b)(?! ?\d[a-e]?\b)",
        rf"{_TOKEN_START}{_NUMBER} ?(?:lakhs?|lacs?|crores?|grand(?! [a-z]))\b",
        # Swiss and German prices end in a dash: "Fr. 18'900.–", "8.500,-".
        rf"(?:\bs?fr\.? ?|{_TOKEN_START}){_LARGE_NUMBER_LOOKAHEAD}{_NUMBER}[.,][-–—]+(?! ?(?:\d|km))",
        rf"{_TOKEN_START}{_LARGE_NUMBER_LOOKAHEAD}{_AMOUNT}(?= ?{get_pattern('price', 'after')})",
    )
    return PrefilteredPattern("|".join(patterns))


@cache
def _compile_pattern(source: str) -> PrefilteredPattern:
    return PrefilteredPattern(source)


@cache
def _get_price_term_pattern(name: str) -> str:
    return build_alternation(parse_entries(load_vocabulary("units")["price"][name]))


@cache
def _get_unit_pattern(quantity: str, *units: str) -> str:
    words = {word for unit in units for word in parse_entries(load_vocabulary("units")[quantity][unit])}
    # Horsepower is "KM", "k" or "LE" only in Polish, Czech and Hungarian.
    return build_alternation(words - {"km", "k", "le"} if quantity == "power" else words)


def _fill_span(text: str, start: int, end: int, character: str) -> str:
    return text[:start] + character * (end - start) + text[end:]


class FieldExtractor:
    """Extracts fields from an ad's text. Each extracted span is masked, so that no other field matches it."""

    def __init__(self, text: str) -> None:
        self._set_text(" ".join(unicodedata.normalize("NFKC", text.replace(_MASK, " ")).split()))

    def extract_fields(self, *, is_query: bool = False) -> dict[str, str]:
        """Return the text of each field that the ad states.

        `is_query` marks a description to be valued. It needs no price, so an unlabeled number is its odometer.
        """
        # Extract amounts and distances before redaction, which could take them for part of an adjacent phone number.
        vin_pattern = r"\b(?=\w*\d)(?=\w*[a-z])([a-hj-npr-z0-9]{17})\b"
        fields = {"vin": self._consume_first(rf"(?:{get_pattern('vin_label')}[ :#.]*)?{vin_pattern}")}
        fields["odometer"] = self._extract_odometer()
        fields["price"] = self._extract_price()
        self._redact_contacts()
        fields["engine"] = self._extract_engine()
        fields["power"] = self._extract_power()
        fields |= {name: self._consume_first(get_pattern("phrases", name)) for name in ("owners", "seats")}
        if is_query:
            self._mask_unrelated_dates()
        fields["year"] = self._extract_year()
        fields["odometer"] = fields["odometer"] or self._extract_labeled_odometer()
        fields["price"] = fields["price"] or self._extract_labeled_price()
        if not fields["odometer"] and (is_query or fields["price"]):
            fields["odometer"] = self._extract_unlabeled_number() or (
                self._consume_first(rf"{_TOKEN_START}\d{{5,6}}\b") if is_query else None
            )
        elif fields["odometer"] and not fields["price"]:
            fields["price"] = self._extract_unlabeled_number()
        fields |= {name: self._find_text(get_pattern("phrases", name)) for name in ("fuel", "transmission", "body")}
        fields["fuel"] = fields["fuel"] or (self._find_text(get_pattern("badges", "diesel")) and "diesel")
        fields["title"] = self._extract_title(is_query)
        return {name: value for name, value in fields.items() if value}

    def _set_text(self, text: str) -> None:
        self._text = text
        self._unconsumed_text = text  # with the spans that were extracted masked out
        # The same, normalized at the same offsets.
        self._masked_text = normalize_characters(text)
        # The 2008 of a Peugeot is not a year, and the 206 of "206 900 €" is not part of the price.
        numbers = list(_NUMBER_AFTER_WORD.finditer(self._masked_text))
        if numbers and (model_number := _TRAILING_NUMBER.search(split_name(text).model or "")):
            for match in [match for match in numbers if match[1] == model_number[0]][:1]:
                self._masked_text = _fill_span(self._masked_text, *match.span(1), "z")

    def _mask_span(self, start: int, end: int, character: str = _MASK) -> None:
        self._masked_text = _fill_span(self._masked_text, start, end, character)
        self._unconsumed_text = _fill_span(self._unconsumed_text, start, end, character)

    def _erase_span(self, start: int, end: int) -> None:
        """Replace a span by spaces, which unlike the mask do not end a name: "Accord 2016 EX-L"."""
        self._mask_span(start, end, " ")
        self._text = _fill_span(self._text, start, end, " ")

    def _find_text(self, pattern: str) -> str | None:
        """Return the text of the first match of `pattern`, without masking it."""
        match = _compile_pattern(pattern).search(self._masked_text)
        return self._text[match.start() : match.end()] if match else None

    def _consume_first(self, pattern: str) -> str | None:
        """Mask the first match of `pattern`, and return the text of its last group or of the whole match."""
        return next((self._get_matched_text(match) for match in self._consume_matches(_compile_pattern(pattern))), None)

    def _consume_matches(self, pattern: PrefilteredPattern) -> Iterator[re.Match[str]]:
        for match in pattern.finditer(self._masked_text):
            self._mask_span(*match.span())
            yield match

    def _get_matched_text(self, match: re.Match[str]) -> str:
        return self._text[slice(*match.span(match.lastindex or 0))]

    def _is_unrelated_number(self, match: re.Match[str], field: str) -> bool:
        """Return whether the context of `match` shows that it is not the car's `field`: "100k mile warranty"."""
        before = rf"{get_pattern(field, 'other_before')}[ :.]*(?:{get_pattern('links')}[ .]*){{0,2}}$"
        if _compile_pattern(before).search(match.string[max(0, match.start() - 40) : match.start()]):
            return True
        return field != "year" and bool(
            _compile_pattern(" ?" + get_pattern(field, "other_after")).compiled.match(match.string, match.end())
        )

    def _extract_odometer(self) -> str | None:
        unit = _get_unit_pattern("distance", "km", "mi", "tkm")
        lower_bound = r"(?:\d{1,3}(?:[ ,.]000|k)?[-–](?=\d\d)|\d{1,3}(?:[ ,.]000|k) [-–] (?=\d\d))?"
        # In "2015 km 120000" the unit belongs to the number after it.
        start = rf"{_NUMBER_START}(?<![a-z$£€])(?!{YEAR} {unit}[ :.]+\d\d\d)"
        pattern = (
            rf"{start}({lower_bound}{_DISTANCE}) ?(?:{get_pattern('odometer', 'between')} )?((?<=k)mi\b|{unit})(?!/)"
        )
        matches = [
            match
            for match in self._consume_matches(_compile_pattern(pattern))
            if not self._is_unrelated_number(match, "odometer")
        ]
        # Sellers write 187,xxx for any reading from 187,000 to 187,999.
        return f"{matches[0][1].replace('xxx', '500')} {matches[0][2]}" if matches else None

    def _extract_labeled_odometer(self) -> str | None:
        pattern = _compile_pattern(
            rf"({get_pattern('odometer', 'before')})[ :.=-]*{_LARGE_NUMBER_LOOKAHEAD}({_DISTANCE})"
        )
        match = next(self._consume_matches(pattern), None)
        if not match:
            return None
        label = match[1]
        distance = match[2]
        return f"{distance} {label}" if label.startswith(("km", "miles")) else distance

    def _extract_price(self) -> str | None:
        """Return every candidate price, each with the adjacent words that mark an installment or a deposit."""
        before = _compile_pattern(rf"{_get_price_term_pattern('before_rate')}[ .:]*(?:from |of |de )?$")
        terms = f"{_get_price_term_pattern('rate')}|{_get_price_term_pattern('net')}"
        after = _compile_pattern(rf" ?(?:/ ?|per |a |par )?(?:{terms}|jour\b|semaine\b)")
        amounts = []
        for match in self._consume_matches(get_price_pattern()):
            if not self._is_unrelated_number(match, "price"):
                leading = before.search(match.string[: match.start()])
                trailing = after.compiled.match(match.string, match.end())
                amounts.append(self._text[(leading or match).start() : (trailing or match).end()])
        return "; ".join(amounts) or None

    def _extract_labeled_price(self) -> str | None:
        return self._consume_first(rf"{get_pattern('price', 'before')}[ :.=-]*{_LARGE_NUMBER_LOOKAHEAD}({_AMOUNT})")

    def _extract_unlabeled_number(self) -> str | None:
        """Return the remaining large number, if there is exactly one."""
        # A postcode does not match, because it is not round and has no thousands separator.
        number = r"\d{1,3}[ ,.']\d{3}|\d{3,4}00|\d{1,3}k|[\d.]+[万萬만]"
        pattern = _compile_pattern(rf"{_TOKEN_START}(?:{number})(?![\w-]|[.,]\d)")
        numbers = [match[0] for match in pattern.finditer(self._masked_text)]
        return self._consume_first(rf"{_TOKEN_START}{re.escape(numbers[0])}(?!\w)") if len(numbers) == 1 else None

    def _redact_contacts(self) -> None:
        self._set_text(redact_text(self._unconsumed_text) or "")

    def _extract_engine(self) -> str | None:
        amount = r"(?:\d[ ,.]\d{3}|\d{3,4})"
        # In "2005 à 1600 cc" the first number is the year.
        lower_bound = rf"(?:\d{{3,4}} ?[-–/] ?|(?!(?!2000){YEAR}|2000 \w+ 1){amount} {get_pattern('range')} )"
        displacement = self._consume_first(
            rf"{_TOKEN_START}{lower_bound}?{amount} ?{_get_unit_pattern('engine', 'cc')}"
        )
        # A size in liters is not consumed, because it belongs to the name too: "1.6 TDI" is a trim.
        return displacement or self._find_text(r"(?<![\d.,])(?<!id\.)[0-8][.,]\d(?![\d]|[.,]\d| ?(?:l ?/|kw|k\b|m\b))")

    def _extract_power(self) -> str | None:
        # Under 30, "CV" is the French tax rating.
        return self._consume_first(
            rf"{_TOKEN_START}(?:[3-9]\d|\d{{3}}) ?{_get_unit_pattern('power', 'kw', 'ps', 'bhp', 'hp')}"
        )

    def _mask_unrelated_dates(self) -> None:
        """Mask dates such as "MOT until 05/2027" with their label, so that they are not left over in the title."""
        label = rf"{get_pattern('year', 'other_before')}[ :./]*"
        date = rf"(?:{_DAY_AND_MONTH}{YEAR}|\d\d?[/.]\d\d)(?![.,]?\d)"
        list(self._consume_matches(_compile_pattern(rf"(?:{label}(?:{get_pattern('links')}[ .]*){{0,2}})+{date}")))

    def _extract_year(self) -> str | None:
        patterns = (
            rf"{get_pattern('year', 'before')}[ :.]*({_DAY_AND_MONTH}{YEAR}|'?\d\d)"
            rf"(?![\w/]|[.,]\d| (?:months?|mois|\d{{3}}))",
            r"^\W*('?\d\d)(?= [a-z])|(?<![\w'])('\d\d)\b",
            rf"{_TOKEN_START}(?:de )?({_DAY_AND_MONTH}{YEAR})(?!\w|[.,]\d{{3}}\b)",
            r"(?<=, )(\d\d)(?=,)|(?<=[a-z] )(0\d|9[6-9])(?= ?(?:[,.\0]|$))",
        )
        for pattern in patterns:
            for match in _compile_pattern(pattern).finditer(self._masked_text):
                if not self._is_unrelated_number(match, "year"):
                    self._erase_span(*match.span())
                    return match[match.lastindex or 0]
        # British plates: both 12 and 62 are 2012.
        plate = self._consume_first(r"\b([0-25-7]\d)[ -]?(?:plate|reg)\b")
        return str(2000 + int(plate) % 50) if plate else None

    def _extract_title(self, is_query: bool) -> str | None:
        """Return the clause that names the car, up to the first extracted field after the name."""
        for match in _compile_pattern(get_pattern("for_sale")).finditer(self._masked_text):
            self._erase_span(*match.span())
        clauses = [
            " ".join(clause.split()) for clause in _CLAUSE_END.split(self._unconsumed_text) if re.search(r"\w", clause)
        ]
        title_index = next((index for index, clause in enumerate(clauses) if split_name(clause).make), 0)
        title, *later_clauses = clauses[title_index:] or [""]
        if later_clauses and not split_name(title).model and split_name(f"{title} {later_clauses[0]}").is_certain:
            title += " " + later_clauses.pop(0)
        if is_query:
            return normalize_query_title(" ".join([title, *later_clauses, *clauses[:title_index]])) or None
        return " ".join([title, *filter(_BADGE_CLAUSE.fullmatch, later_clauses[:1])]) or None
