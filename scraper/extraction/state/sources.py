"""Finds the state in a page's scripts and attributes, with no HTML parser."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

from carprice.scraper.extraction.errors import MAX_STATE_DEPTH, PageLimitError
from carprice.scraper.extraction.state.graphs import FlightGraph, StateGraph
from carprice.scraper.extraction.state.javascript import LiteralParser, LiteralSyntaxError
from carprice.scraper.parsing.values import parse_json

FLIGHT_SOURCE = "__next_f"
_RAW_TEXT_START = re.compile(r"<(script|style|SCRIPT|STYLE)\b([^<>]*+)>|<!--")
_ATTRIBUTE = re.compile(r"""\b(id|type)\s*=\s*["']?([^"'\s>]+)""")
_FLIGHT_CHUNK = re.compile(r'__next_f\.push\(\[1,\s*(?=")')
# A data literal after an assignment, a key or a call's opening parenthesis.
_LITERAL_START = re.compile(
    r"""[=:(,]\s{0,40}+(?=\{\s{0,80}+["'\w$]{1,80}+\s?[:,-]|\[\s{0,80}+[\[{]|JSON\.parse\(|["'`](?:\[?\{\\?"|%7B%22)"""
    r"""|\(?function\([\w$,]*+\)\{(?:return\s?\{|[\w$]{1,3}[.\[][\w$\]]{1,40}=))"""
)
_TARGET_NAME = re.compile(r"""([A-Za-z_$][\w$]*)["'\]\s]*(?:\.push\s*)?$""")
_JSON_ATTRIBUTE_VALUE = re.compile(r"""=(?:"(\[?\{(?:&quot;|&#34;)[^"]*+)"|'(\[?\{"[^']*+)')""")
_ATTRIBUTE_NAME = re.compile(r"[\w:.-]+$")
_ANGULAR_ESCAPES = {"&q;": '"', "&s;": "'", "&l;": "<", "&g;": ">", "&a;": "&"}
_DEEP_NESTING = re.compile(rf'(?:\[|\{{"[^"]{{0,40}}":)\s?(?:\[\s?|\{{"[^"]{{0,40}}":\s?){{{MAX_STATE_DEPTH}}}')
_MAX_NAME_CHARACTERS = 60
_MIN_LITERAL_CHARACTERS = 40
_MAX_SYNTAX_ERRORS_PER_SCRIPT = 200  # more than this is a program, not data


class Script(NamedTuple):
    id: str
    type: str
    text: str


class PageSource:
    """The text of an HTML page, split into its scripts and the rest."""

    def __init__(self, text: str) -> None:
        self.scripts: list[Script] = []
        self._markup_parts = []
        self._graphs: dict[str, StateGraph | None] = {}
        position = 0
        while start := _RAW_TEXT_START.search(text, position):
            self._markup_parts.append(text[position : start.start()])
            terminator = f"</{start[1]}" if start[1] else "--"
            end = text.find(terminator if start[1] else "-->", start.end())
            end = len(text) if end < 0 else end
            if start[1] in ("script", "SCRIPT"):
                attributes = dict(_ATTRIBUTE.findall(start[2]))
                self.scripts.append(
                    Script(attributes.get("id", ""), attributes.get("type", ""), text[start.end() : end])
                )
            position = text.find(">", end) + 1 or len(text)
        self._markup_parts.append(text[position:])

    @cached_property
    def markup(self) -> str:
        """The page without scripts, styles and comments."""
        return "".join(self._markup_parts)

    def get_graph(self, name: str) -> StateGraph | None:
        """Return the state of the source `name`, and decode as little else as possible."""
        if name not in self._graphs:
            self._graphs[name] = self._decode_graphs(name).get(name)
        return self._graphs[name]

    def get_graphs(self) -> dict[str, StateGraph]:
        graphs = self._decode_graphs(None)
        self._graphs.update(graphs)
        return graphs

    def _decode_graphs(self, only_name: str | None) -> dict[str, StateGraph]:
        values = defaultdict(list)
        flight_chunks: list[str] = []
        for script in self.scripts:
            if "ld+json" in script.type:
                continue
            if "json" in script.type or script.text[:20].lstrip()[:1] in ("{", "["):
                name = _mask_digits(f"#{script.id}")
                if only_name in (None, name):
                    values[name].append(_decode_json_script(script.text))
            elif FLIGHT_SOURCE in script.text[:100]:
                if only_name in (None, FLIGHT_SOURCE):
                    flight_chunks += _read_flight_chunks(script.text)
            elif only_name is None or only_name.partition("0")[0] in script.text:
                for name, value in _read_literals(script.text):
                    values[name].append(value)
        if only_name is None or only_name.startswith("@"):
            for name, value in _read_json_attributes(self.markup):
                values[name].append(value)
        graphs = {name: StateGraph([StateGraph(item).root for item in items]) for name, items in values.items()}
        if flight_chunks:
            graphs[FLIGHT_SOURCE] = FlightGraph("".join(flight_chunks))
        return graphs


def _mask_digits(name: str) -> str:
    """Make a name that has a counter or an id the same on every page."""
    return re.sub(r"\d+", "0", name)


def decode_json(text: str) -> Any:
    """Return the value of `text`, or None if it is not JSON. Raises PageLimitError if it is nested too deeply."""
    value = parse_json(text)
    if value is None and _DEEP_NESTING.search(text, 0, 100_000):
        raise PageLimitError("levels of JSON nesting", MAX_STATE_DEPTH)
    return value


def _decode_json_script(text: str) -> Any:
    if text.startswith("{&q;"):
        for escape, character in _ANGULAR_ESCAPES.items():
            text = text.replace(escape, character)
    elif text.startswith(("{&quot;", "[{&quot;")):
        text = html.unescape(text)
    elif text.startswith("%7B"):
        text = unquote(text)
    elif text.startswith("<!--"):
        text = text.removeprefix("<!--").removesuffix("-->")
    return decode_json(text)


def _read_flight_chunks(script: str) -> Iterator[str]:
    parser = LiteralParser(script)
    while start := _FLIGHT_CHUNK.search(script, parser.position):
        try:
            yield parser.parse_at(start.end())
        except LiteralSyntaxError:
            return


def _read_literals(script: str) -> Iterator[tuple[str, Any]]:
    """Yield each data literal of `script` with the name of the variable, key or function before it."""
    parser = LiteralParser(script)
    error_count = 0
    while error_count < _MAX_SYNTAX_ERRORS_PER_SCRIPT and (start := _LITERAL_START.search(script, parser.position)):
        try:
            value = parser.parse_at(start.end())
        except (LiteralSyntaxError, RecursionError):
            error_count += 1
            parser.position = max(parser.position - 1, start.end())
            continue
        if parser.position - start.end() >= _MIN_LITERAL_CHARACTERS:
            if isinstance(value, str) and value.startswith("%7B"):
                value = unquote(value)
            target = _TARGET_NAME.search(script[max(start.start() - _MAX_NAME_CHARACTERS, 0) : start.start()])
            yield _mask_digits(target[1]) if target else "", value


def _read_json_attributes(markup: str) -> Iterator[tuple[str, Any]]:
    for match in _JSON_ATTRIBUTE_VALUE.finditer(markup):
        name = _ATTRIBUTE_NAME.search(markup[max(match.start() - _MAX_NAME_CHARACTERS, 0) : match.start()])
        text = (match[1] or match[2]).replace("&quot;", '"')
        if name:
            yield f"@{name[0]}", parse_json(html.unescape(text))
