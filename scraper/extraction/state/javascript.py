"""Parses JavaScript literals without running any code."""

import json
import re
from collections.abc import Mapping
from typing import Any

from carprice.scraper.extraction.errors import MAX_STATE_DEPTH
from carprice.scraper.parsing.values import parse_json

_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*+|/\*(?:[^*]|\*(?!/))*+(?:\*/)?)*+
    (?: (?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|`(?:[^`\\]++|\\.)*+`)
      | (?P<number>-?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,3})?)
      | (?P<name>[^\W\d][\w$]*+|\$[\w$]*+)
      | (?P<symbol>![01]|[^"'`])
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_CONSTANTS = {"true": True, "false": False, "!0": True, "!1": False}
_JSON_STARTS = ('{"', '[{"', '"', "{\n", "[\n")
_JSON_DECODER = json.JSONDecoder(strict=False)
# JSONDecodeError counts the lines before its position, so unlimited failures would take quadratic time.
_MAX_JSON_FAILURES = 100


class LiteralSyntaxError(ValueError):
    """The text at the parser's position is not a literal."""


class _Variable(str):
    """A function parameter whose argument follows the function's body."""


class LiteralParser:
    """A recursive-descent parser. After an error, `position` is where parsing stopped."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self._variables: Mapping[str, Any] = {}
        self._json_failure_count = 0

    def parse_at(self, position: int) -> Any:
        """Return the value that starts at `position`."""
        self.position = position
        if self._json_failure_count < _MAX_JSON_FAILURES and self.text.startswith(_JSON_STARTS, position):
            try:
                value, self.position = _JSON_DECODER.raw_decode(self.text, position)
            except (ValueError, RecursionError):
                self._json_failure_count += 1
            else:
                return value
        return self._parse_value(self._read_token(), 0)

    def _read_token(self) -> re.Match[str]:
        token = _TOKEN.match(self.text, self.position)
        if token is None:
            # An unterminated string is skipped with its line, so that no text is scanned twice.
            line_end = self.text.find("\n", self.position + 1)
            self.position = len(self.text) if line_end < 0 else line_end
            raise LiteralSyntaxError
        self.position = token.end()
        return token

    def _accept(self, symbol: str) -> bool:
        token = _TOKEN.match(self.text, self.position)
        if token is None or token["symbol"] != symbol:
            return False
        self.position = token.end()
        return True

    def _expect(self, symbol: str) -> None:
        if self._read_token()["symbol"] != symbol:
            raise LiteralSyntaxError

    def _parse_value(self, token: re.Match[str], depth: int) -> Any:
        if depth > MAX_STATE_DEPTH:
            raise LiteralSyntaxError
        if text := token["string"]:
            return decode_string(text)
        if text := token["number"]:
            return int(text) if text.lstrip("-").isdecimal() else float(text)
        if text := token["name"]:
            return self._parse_name(text, depth)
        symbol = token["symbol"]
        if symbol == "{":
            return self._parse_object(depth + 1)
        if symbol == "[":
            return self._parse_items("]", depth + 1)
        if symbol == "(":
            value = self._parse_value(self._read_token(), depth + 1)
            self._accept(")")
            return value
        if symbol in _CONSTANTS:
            return _CONSTANTS[symbol]
        raise LiteralSyntaxError

    def _parse_name(self, name: str, depth: int) -> Any:
        if name in self._variables:
            return self._variables[name]
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in ("null", "undefined"):
            return None
        if name == "function":
            return self._parse_invoked_function(depth + 1)
        if name in ("void", "new"):
            value = self._parse_value(self._read_token(), depth + 1)
            return value if name == "new" else None
        while self._accept("."):
            name = self._read_token()["name"]
        arguments = self._parse_items(")", depth + 1) if self._accept("(") else []
        if name == "Array":
            return []
        # Calls such as JSON.parse("…") and Date("…") stand for their argument.
        return arguments[0] if arguments else None

    def _parse_object(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while (token := self._read_token())["symbol"] != "}":
            if token["symbol"] == ",":
                continue
            key = decode_string(token["string"]) if token["string"] else token["name"] or token["number"]
            if key is None:
                raise LiteralSyntaxError
            separator = self._read_token()["symbol"]
            if separator == ":":
                members[key] = self._parse_value(self._read_token(), depth)
            elif separator == "}":
                break
            elif separator != ",":
                raise LiteralSyntaxError
        return members

    def _parse_items(self, closing_symbol: str, depth: int) -> list[Any]:
        items = []
        while (token := self._read_token())["symbol"] != closing_symbol:
            if token["symbol"] != ",":
                items.append(self._parse_value(token, depth))
        return items

    def _parse_invoked_function(self, depth: int) -> Any:
        """Evaluate `function(a, b){a.x = 1; return {…}}(…)`, the form in which Nuxt 2 serializes its state."""
        self._expect("(")
        names = []
        while (token := self._read_token())["symbol"] != ")":
            if token["name"]:
                names.append(token["name"])
            elif token["symbol"] != ",":
                raise LiteralSyntaxError
        self._expect("{")
        outer_variables = self._variables
        self._variables = {name: _Variable(name) for name in names}
        try:
            assignments = self._parse_assignments(depth)
            result = [self._parse_value(self._read_token(), depth)]
        finally:
            self._variables = outer_variables
        self._accept(";")
        self._expect("}")
        self._accept(")")
        self._expect("(")
        arguments = dict(zip(names, self._parse_items(")", depth), strict=False))
        _substitute_variables([result, assignments], arguments)
        for target, key, value in assignments:
            if isinstance(target, dict):
                target[str(key)] = value
            elif isinstance(target, list):
                target.append(value)
        return result[0]

    def _parse_assignments(self, depth: int) -> list[list[Any]]:
        assignments = []
        while (name := self._read_token()["name"]) != "return":
            if name not in self._variables:
                raise LiteralSyntaxError
            if self._accept("."):
                key = self._read_token()["name"]
            else:
                self._expect("[")
                token = self._read_token()
                key = decode_string(token["string"]) if token["string"] else token["number"]
                self._expect("]")
            self._expect("=")
            assignments.append([self._variables[name], key, self._parse_value(self._read_token(), depth)])
            self._accept(";")
        return assignments


def _substitute_variables(root: list[Any], arguments: Mapping[str, Any]) -> None:
    pending: list[Any] = [root]
    visited = set()
    while pending:
        container = pending.pop()
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(value, _Variable):
                container[key] = arguments.get(value)
            elif isinstance(value, dict | list) and id(value) not in visited:
                visited.add(id(value))
                pending.append(value)


def decode_string(literal: str) -> str:
    """Return the value of a quoted JavaScript string."""
    text = literal[1:-1]
    if "\\" not in text:
        return text
    if literal[0] == '"' and (decoded := parse_json(literal)) is not None:
        return decoded
    # The round trip joins surrogate pairs.
    return _ESCAPE.sub(_decode_escape, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _decode_escape(escape: re.Match[str]) -> str:
    digits = escape[1] or escape[2] or escape[3]
    return chr(int(digits, 16)) if digits else _CONTROL_ESCAPES.get(escape[4], escape[4])
