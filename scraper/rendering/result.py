"""What a page loaded, and failed to load, while it was rendered."""

from dataclasses import dataclass, field
from enum import IntEnum

from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from carprice.scraper.parsing.document import Document

RENDERING_META_KEY = "rendering"
MAX_REPORTED_FAILURES = 3


class RenderingError(IgnoreRequest):
    """A page could not be rendered, or shows no ads because one of its requests failed."""


class FailureKind(IntEnum):
    """Why a page's request failed. A higher value is a likelier cause of missing ads."""

    MISSING = 0  # as past the last page
    OFFSITE = 1
    REFUSED = 2  # by robots.txt or by the site
    TRANSIENT = 3


@dataclass(frozen=True)
class RequestFailure:
    kind: FailureKind
    description: str
    is_script: bool = False


@dataclass
class Rendering:
    # The URL of each has the scalar members of the request's body as further query parameters.
    responses: list[Document] = field(default_factory=list)
    failures: list[RequestFailure] = field(default_factory=list)  # of scripts and data requests
    has_timed_out: bool = False
    loads_more_on_scroll: bool = False

    def has_failure(self, min_kind: FailureKind) -> bool:
        return any(failure.kind >= min_kind for failure in self.failures)

    def describe_failures(self) -> str:
        failures = sorted(dict.fromkeys(self.failures), key=lambda failure: -failure.kind)
        return "; ".join(failure.description for failure in failures[:MAX_REPORTED_FAILURES])


def get_rendering(response: Response) -> Rendering | None:
    """Return the `Rendering` of `response`, or None if it was not rendered."""
    return response.meta.get(RENDERING_META_KEY)
