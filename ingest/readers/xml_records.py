"""Streams XML feeds: RSS and Atom product feeds, vehicle catalogs and dealers' own exports."""

import codecs
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from html.entities import html5
from typing import Any, NamedTuple
from xml.parsers import expat

from carprice.core.errors import CarpriceError
from carprice.ingest.readers import limits
from carprice.ingest.readers.batches import NoTableError, build_truncation_reject
from carprice.ingest.readers.feed_timestamps import find_feed_timestamp, is_feed_term
from carprice.ingest.readers.nested_records import batch_records, count_car_fields, flatten_record
from carprice.ingest.records import Records, Reject

_CHUNK_CHARACTERS = 250_000
_LAYOUT_SAMPLE_CHARACTERS = 500_000
_LAYOUT_SAMPLE_ELEMENTS = 5
_MIN_CAR_FIELDS = 2
_MIN_SHARE_OF_BEST_FIELD_COUNT = 0.7
_LABEL_ATTRIBUTES = ("name", "label", "key", "code", "id")
_QUALIFIER_ATTRIBUTES = ("rel", "type")
_UNIT_NAMES = ("unit", "units", "uom", "currency")
_VALUE_NAMES = ("value", "amount")
_DECLARED_CODE_PAGE = re.compile(r"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)


@dataclass(slots=True)
class _Element:
    tag: str  # without its namespace prefix
    has_prefix: bool
    attributes: dict[str, str]
    line: int
    text_chunks: list[str] = field(default_factory=list)
    children: list["_Element"] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.text_chunks).strip()


class _RecordLayout(NamedTuple):
    tag: str
    depth: int  # the root's is 1
    min_field_count: float  # for an element with another tag at that depth


class _TreeBuilder:
    """Builds the element tree, and detaches each complete element at `record_depth`, so memory stays bounded."""

    def __init__(self, record_depth: int | None = None) -> None:
        self.document = _Element("", False, {}, 0)
        self.open_elements = [self.document]
        self.detached: list[_Element] = []
        self._record_depth = record_depth
        self._line_offset: int | None = None
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        # No DTD is loaded. This only reports &nbsp; and other HTML entities as skipped, not as errors.
        parser.UseForeignDTD(True)
        parser.SkippedEntityHandler = lambda name, _: self._append_text(html5.get(f"{name};", f"&{name};"))
        parser.EntityDeclHandler = self._reject_entity
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = self._end_element
        parser.CharacterDataHandler = self._append_text

    @property
    def line(self) -> int:
        return self._parser.CurrentLineNumber + (self._line_offset or 0)

    def feed(self, chunk: str) -> None:
        if self._line_offset is None:
            # Templates often emit blank lines before the declaration, which XML forbids.
            content = chunk.lstrip()
            self._line_offset = chunk.count("\n", 0, len(chunk) - len(content))
            chunk = content
        try:
            self._parser.Parse(chunk)
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            raise CarpriceError(
                f'line {self.line}: it is not valid XML ({reason}). In text, write "&" as "&amp;".'
            ) from None

    def _reject_entity(self, name: str, *_: object) -> None:
        raise CarpriceError(f'line {self.line}: it declares the XML entity "{name}". Export it without a DOCTYPE.')

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        if len(self.open_elements) > limits.MAX_XML_DEPTH:
            raise CarpriceError(f"line {self.line}: XML elements are nested over {limits.MAX_XML_DEPTH} deep.")
        if attributes:
            attributes = {
                key.rpartition(":")[2]: value
                for key, value in attributes.items()
                if not key.startswith(("xml", "xsi:"))
            }
        prefix, _, tag = name.rpartition(":")
        element = _Element(tag, bool(prefix), attributes, self.line)
        self.open_elements[-1].children.append(element)
        self.open_elements.append(element)

    def _end_element(self, _: str) -> None:
        self.open_elements.pop()
        if len(self.open_elements) == self._record_depth:
            parent = self.open_elements[-1]
            self.detached.append(parent.children.pop())
            parent.text_chunks.clear()

    def _append_text(self, text: str) -> None:
        self.open_elements[-1].text_chunks.append(text)


def read_xml(stream: io.TextIOWrapper, market_code: str | None) -> Iterator[Records]:
    """Yield batches of one record per car element, with the timestamp of the feed's header."""
    _apply_declared_code_page(stream)
    sample = _TreeBuilder()
    sample.feed(stream.read(_LAYOUT_SAMPLE_CHARACTERS))
    layout = _find_record_layout(sample.document)
    metadata = (member for root in sample.document.children for member in _iterate_metadata(root, layout.depth - 1))
    stated_at = find_feed_timestamp(metadata, market_code)
    stream.seek(0)
    return (replace(batch, stated_at=stated_at) for batch in batch_records(_iterate_records(stream, layout)))


def _apply_declared_code_page(stream: io.TextIOWrapper) -> None:
    declaration = _DECLARED_CODE_PAGE.match(stream.read(200))
    stream.seek(0)
    # An editor that converts a file to Unicode leaves its declaration unchanged.
    if declaration and not codecs.lookup(stream.encoding).name.startswith("utf"):
        with suppress(LookupError):
            stream.reconfigure(encoding=declaration[1], errors="replace")


def _find_record_layout(document: _Element) -> _RecordLayout:
    """Select the most frequent element among those that have close to the most car fields."""
    groups: dict[tuple[str, int], list[_Element]] = defaultdict(list)
    level = document.children
    depth = 1
    while level:
        for element in level:
            groups[element.tag, depth].append(element)
        level = [child for element in level for child in element.children]
        depth += 1
    field_counts = {
        key: max(count_car_fields(_flatten_element(element)) for element in elements[:_LAYOUT_SAMPLE_ELEMENTS])
        for key, elements in groups.items()
    }
    min_field_count = max(_MIN_CAR_FIELDS, _MIN_SHARE_OF_BEST_FIELD_COUNT * max(field_counts.values(), default=0))
    candidates = [key for key, field_count in field_counts.items() if field_count >= min_field_count]
    if not candidates:
        raise NoTableError("no XML element has a car's fields, such as make, year and price. Save it as CSV.")

    def rank_candidate(key: tuple[str, int]) -> tuple[int, ...]:
        element_count = len(groups[key])
        is_record_tag = is_feed_term(key[0], "records")
        # Of two nested records the outer has all the fields. A single car's ancestors are not records.
        depth_rank = -key[1] if element_count > 1 or is_record_tag else key[1]
        return element_count, is_record_tag, field_counts[key], depth_rank

    return _RecordLayout(*max(candidates, key=rank_candidate), min_field_count)


def _iterate_metadata(element: _Element, levels_to_records: int) -> Iterator[tuple[str, str]]:
    """Yield the names and texts of the feed's header."""
    if levels_to_records == 0 and not is_feed_term(element.tag, "metadata"):
        return
    yield from element.attributes.items()
    for child in element.children:
        if not child.children:
            yield child.tag, child.text
        if is_feed_term(child.tag, "metadata") or (levels_to_records > 1 and len(element.children) == 1):
            yield from _iterate_metadata(child, levels_to_records - 1)


def _iterate_records(stream: io.TextIOWrapper, layout: _RecordLayout) -> Iterator[tuple[int, dict[str, Any] | Reject]]:
    builder = _TreeBuilder(layout.depth)
    line = 0
    pending_characters = 0
    while chunk := stream.read(_CHUNK_CHARACTERS):
        builder.feed(chunk)
        pending_characters = 0 if builder.detached else pending_characters + len(chunk)
        if pending_characters > limits.MAX_XML_RECORD_CHARACTERS:
            subject = f"line {builder.line}: one XML record"
            raise limits.build_size_error(subject, limits.MAX_XML_RECORD_CHARACTERS, "Remove embedded files.")
        for element in builder.detached:
            cells = _flatten_element(element)
            if element.tag == layout.tag or count_car_fields(cells) >= layout.min_field_count:
                # A line number identifies a record, so records on one line take the following numbers.
                line = max(element.line, line + 1)
                yield line, cells
        builder.detached.clear()
    if len(builder.open_elements) > 1:
        line = max(builder.line, line + 1)
        yield line, build_truncation_reject(line, {})


def _flatten_element(element: _Element) -> dict[str, str | None]:
    return flatten_record(_collect_members(element))


def _collect_members(element: _Element) -> dict[str, Any]:
    """Return the attributes and children of `element` by name. A repeated name has a list."""
    values: dict[str, list[Any]] = {name: [value] for name, value in element.attributes.items()}
    tag_counts = Counter(child.tag for child in element.children)
    prefixed_tags = {child.tag for child in element.children if child.has_prefix}
    for child in element.children:
        # <g:id> is the ad's id, and Atom's <id> beside it only the entry's.
        if child.has_prefix or child.tag not in prefixed_tags:
            name, child_value = _convert_child(child, is_repeated=tag_counts[child.tag] > 1)
            values.setdefault(name, []).append(child_value)
    members = {name: items[0] if len(items) == 1 else items for name, items in values.items()}
    for name, group in list(members.items()):
        if isinstance(group, dict) and is_feed_term(name, "groups") and members.keys().isdisjoint(group):
            members |= members.pop(name)
    return members


def _convert_child(element: _Element, *, is_repeated: bool) -> tuple[str, Any]:
    """Return the column name and the value of `element`."""
    name = element.tag
    if not element.attributes and not element.children:
        return name, element.text or None
    members = _collect_members(element)
    label = next((key for key in _LABEL_ATTRIBUTES if key in element.attributes), None)
    qualifier = next((key for key in _QUALIFIER_ATTRIBUTES if key in element.attributes), None)
    if label and is_feed_term(name, "labeled"):
        name = element.attributes[label]
        del members[label]
    elif qualifier and is_repeated and element.attributes[qualifier] != "alternate":
        name = f"{name}.{element.attributes[qualifier]}"
        del members[qualifier]
    text = element.text or next((members[key] for key in _VALUE_NAMES if isinstance(members.get(key), str)), None)
    if not text or (element.children and members.keys() - {*element.attributes, *_VALUE_NAMES, *_UNIT_NAMES}):
        return name, members or None
    unit = next((members[key] for key in _UNIT_NAMES if isinstance(members.get(key), str)), None)
    return name, f"{text} {unit}" if unit else text
