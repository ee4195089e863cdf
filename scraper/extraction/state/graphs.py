"""Decoded state whose references are resolved on access, so that reading one path does not decode the rest."""

import json
import re
from functools import cached_property
from typing import Any

from carprice.scraper.extraction.state.flat_arrays import decode_flat_array, is_flat_array
from carprice.scraper.parsing.values import parse_json

_JSON_STARTS = ('{"', '[{"', '[["', '{ "', "{\n")
_FLIGHT_ROW = re.compile(rb"([0-9a-f]{0,8}):(?:T([0-9a-f]{1,8}),)?")
_FLIGHT_REFERENCE = re.compile(r"\$[L@]?([0-9a-f]{1,8})((?::[^:]*)*)")
_FLIGHT_REFERENCE_IN_ROW = re.compile(rb'"\$[L@]?([0-9a-f]{1,8})"')
_MAX_REFERENCE_HOPS = 20


class StateGraph:
    """JSON in which strings may hold more JSON, and objects may refer to the entries of a normalized cache."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._decoded: dict[str, Any] = {}
        self._stores: dict[int, dict[str, Any]] = {}

    @cached_property
    def root(self) -> Any:
        return self.resolve(decode_flat_array(self._root) if is_flat_array(self._root) else self._root)

    def resolve(self, value: Any) -> Any:
        """Return the value that `value` encodes or refers to, or else `value`."""
        if isinstance(value, dict):
            return self._resolve_object(value)
        if isinstance(value, str) and value.startswith(_JSON_STARTS):
            if value not in self._decoded:
                decoded = parse_json(value)
                self._decoded[value] = decode_flat_array(decoded) if is_flat_array(decoded) else decoded
            decoded = self._decoded[value]
            return self._resolve_object(decoded) if isinstance(decoded, dict) else decoded
        return value

    def _resolve_object(self, value: dict[str, Any]) -> Any:
        if "__ref" in value:
            return self._look_up(value["__ref"])
        if "generated" in value and value.get("type") == "id":  # Apollo Client 2
            return self._look_up(value.get("id"))
        if isinstance(value.get("__refs"), list):  # Relay
            return value.setdefault("", [self._look_up(key) for key in value["__refs"]] if "" not in value else None)
        if "ROOT_QUERY" in value or "client:root" in value:
            self._stores[id(value)] = value
        return value

    def _look_up(self, key: Any) -> Any:
        if not isinstance(key, str):
            return None
        stores = [*list(self._stores.values())[-_MAX_REFERENCE_HOPS:], self._root]
        return next((store[key] for store in stores if isinstance(store, dict) and key in store), None)


class FlightGraph(StateGraph):
    """The rows of a React Server Components payload. The root lists the rows that no other row refers to."""

    def __init__(self, payload: str) -> None:
        super().__init__(None)
        self._payload = payload.encode(errors="replace")
        self._rows = _split_rows(self._payload)
        self._values: dict[str, Any] = {}

    @cached_property
    def root(self) -> Any:
        referenced = {row_id.decode() for row_id in _FLIGHT_REFERENCE_IN_ROW.findall(self._payload)}
        return [f"${row_id}" for row_id in self._rows if row_id not in referenced]

    def resolve(self, value: Any) -> Any:
        keys: list[str] = []  # the rest of a reference such as "$4a:props:car", last key first
        for _ in range(_MAX_REFERENCE_HOPS):
            if isinstance(value, str) and value[:1] == "$":
                reference = _FLIGHT_REFERENCE.fullmatch(value)
                if not reference:
                    return _decode_flight_scalar(value)
                keys += reversed(reference[2].split(":")[1:])
                value = self._get_row(reference[1])
                continue
            if isinstance(value, list) and len(value) >= 4 and value[0] == "$":  # an element: marker, type, key, props
                value = value[3]
                if keys and keys[-1] == "props":
                    keys.pop()
                continue
            if not keys:
                return super().resolve(value)
            while keys and isinstance(value, dict | list):
                value = _get_member(value, keys.pop())
                if isinstance(value, list) and value[:1] == ["$"] and len(value) >= 4 and keys[-1:] == ["props"]:
                    value = value[3]
                    keys.pop()
        return None

    def _get_row(self, row_id: str) -> Any:
        if row_id not in self._values:
            row = self._rows.get(row_id)
            self._values[row_id] = parse_json(row.decode(errors="replace")) if row else None
        return self._values[row_id]


def _split_rows(payload: bytes) -> dict[str, bytes]:
    """Return the JSON of each row by its id. A text row has a length in bytes and no terminator."""
    rows = {}
    position = 0
    while position < len(payload):
        header = _FLIGHT_ROW.match(payload, position)
        if header and header[2]:
            position = header.end() + int(header[2], 16)
            text = payload[header.end() : position].decode(errors="replace")
            rows[header[1].decode()] = json.dumps(f"${text}" if text[:1] == "$" else text).encode()
            continue
        end = payload.find(b"\n", position)
        end = len(payload) if end < 0 else end
        if header and header[1] and not payload[header.end() : header.end() + 1].isupper():
            rows[header[1].decode()] = payload[header.end() : end]
        position = end + 1
    return rows


def _decode_flight_scalar(text: str) -> str | None:
    if text.startswith("$$"):
        return text[1:]
    return text[2:] if text.startswith(("$D", "$n")) else None


def _get_member(container: dict[str, Any] | list[Any], key: str) -> Any:
    if isinstance(container, dict):
        return container.get(key)
    is_index = key.isdecimal() and len(key) < 10 and int(key) < len(container)
    return container[int(key)] if is_index else None
