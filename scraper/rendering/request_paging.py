"""Pages through a site whose position is only in a script's request, as with "Load more" or infinite scrolling.

The same page is rendered again with that request changed, so its tokens, headers and layout still apply.
The change is part of the page's URL, as a fragment directive, which is never sent to the site.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from scrapy import Request
from w3lib.url import add_or_replace_parameters

from carprice.scraper.parsing.values import parse_json

DIRECTIVE = ":~:request="
MAX_BODY_DEPTH = 4
MAX_BODY_VALUE_CHARACTERS = 500  # a longer value is a GraphQL query, not a position
OPERATION_PARAMETER = "operationName"  # distinguishes the requests to one GraphQL endpoint


@dataclass(frozen=True)
class RequestOverride:
    """Sets `parameters` in the requests to `path`, in their JSON or form body if they have one."""

    path: str
    operation: str | None
    parameters: dict[str, str]

    def matches(self, request: Request) -> bool:
        operation = get_parameters(build_paging_url(request)).get(OPERATION_PARAMETER)
        return (urlsplit(request.url).path, operation) == (self.path, self.operation)

    def apply(self, request: Request) -> Request:
        if not self.matches(request):
            return request
        body = _parse_body(request)
        if body is None:
            return request.replace(url=add_or_replace_parameters(request.url, self.parameters))
        url_parameters = {name: value for name, value in self.parameters.items() if name in get_parameters(request.url)}
        body_parameters = {name: value for name, value in self.parameters.items() if name not in url_parameters}
        url = add_or_replace_parameters(request.url, url_parameters)
        if _has_form_body(request):
            # Not built from `body`, because a form may repeat a name.
            pairs = [pair for pair in _parse_form(request) if pair[0] not in body_parameters]
            return request.replace(url=url, body=urlencode([*pairs, *body_parameters.items()]))
        for name, value in body_parameters.items():
            _set_member(body, name, value)
        return request.replace(url=url, body=json.dumps(body))


def join_page_url(url: str, override: RequestOverride) -> str:
    """Return the page `url` with `override` as its directive."""
    encoded = quote(json.dumps([override.path, override.operation, override.parameters]), safe="")
    return f"{url}{'' if '#' in url else '#'}{DIRECTIVE}{encoded}"


def split_page_url(url: str) -> tuple[str, RequestOverride | None]:
    """Return the arguments of `join_page_url`, or `url` and None if it has no valid directive."""
    page_url, _, encoded = url.partition(DIRECTIVE)
    match parse_json(unquote(encoded)):
        case [str() as path, str() | None as operation, dict() as parameters]:
            return page_url.removesuffix("#"), RequestOverride(path, operation, parameters)
    return url, None


def get_parameters(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))


def build_paging_url(request: Request) -> str:
    """Return the URL of `request`, with the scalar members of its body as further query parameters."""
    members = [
        (name, "" if value is None else str(value))
        for container in _iterate_objects(_parse_body(request))
        for name, value in container.items()
        if not isinstance(value, dict | list) and len(str(value)) <= MAX_BODY_VALUE_CHARACTERS
    ]
    return f"{request.url}{'&' if '?' in request.url else '?'}{urlencode(members)}" if members else request.url


def _has_form_body(request: Request) -> bool:
    is_form = b"x-www-form-urlencoded" in (request.headers.get("Content-Type") or b"")
    return is_form and request.body[:1] not in (b"", b"{")  # some clients label JSON as a form


def _parse_form(request: Request) -> list[tuple[str, str]]:
    return parse_qsl(request.body.decode(errors="replace"), keep_blank_values=True)


def _parse_body(request: Request) -> dict[str, Any] | None:
    if _has_form_body(request):
        return dict(_parse_form(request))
    body = parse_json(request.body.decode(errors="replace"))
    return body if isinstance(body, dict) else None


def _iterate_objects(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and depth < MAX_BODY_DEPTH:
        yield value
        for member in value.values():
            yield from _iterate_objects(member, depth + 1)


def _set_member(body: dict[str, Any], name: str, text: str) -> None:
    default_container = body["variables"] if isinstance(body.get("variables"), dict) else body
    container = next((container for container in _iterate_objects(body) if name in container), default_container)
    is_number = text.isdecimal() and not isinstance(container.get(name), str)
    container[name] = int(text) if is_number else text
