"""Delivers text to one Apprise URL, in messages that fit its service's size limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import pbkdf2_hmac
from typing import Any

from carprice.core.errors import CarpriceError

MAX_PARAGRAPHS_PER_MESSAGE = 20
MAX_LIMIT_SHARE = 0.9  # leaves room for the markup that Apprise adds
PARAGRAPH_SEPARATOR = "\n\n"
HASH_SALT = b"carprice alert address"
HASH_ITERATIONS = 200_000
HASH_BYTES = 8


class DeliveryError(CarpriceError):
    """An address is invalid, or its service did not accept a message."""


@dataclass(frozen=True)
class AlertAddress:
    """One entry of "to" in [alerts]. Errors identify it by `position`, because its URL contains a secret."""

    position: int
    url: str = field(repr=False)

    @cached_property
    def url_hash(self) -> str:
        """The address's key in the database. The hash is slow, since the URL may contain a guessable password."""
        return pbkdf2_hmac("sha256", self.url.strip().encode(), HASH_SALT, HASH_ITERATIONS, HASH_BYTES).hex()

    def validate(self) -> None:
        if not self._notifier:
            raise DeliveryError(f'Entry {self.position} of "to" in [alerts] is not a valid Apprise URL.')

    def split_into_messages(self, title: str, paragraphs: Sequence[str]) -> Iterator[slice]:
        """Yield one slice of `paragraphs` per message. A paragraph that exceeds the limit has a slice of its own."""
        start = 0
        for index in range(1, len(paragraphs)):
            if not self._fits_one_message(title, paragraphs[start : index + 1]):
                yield slice(start, index)
                start = index
        if paragraphs:
            yield slice(start, len(paragraphs))

    def send_message(self, title: str, paragraphs: Sequence[str], *, truncate: bool = False) -> None:
        """Send `paragraphs`. Apprise splits a body that exceeds the limit, or truncates it if `truncate` is set."""
        from apprise import OverflowMode

        self.validate()
        for service in self._notifier:
            service.overflow_mode = OverflowMode.TRUNCATE if truncate else OverflowMode.SPLIT
        # Declared as text, so that Apprise escapes it for services that render HTML.
        if not self._notifier.notify(title=title, body=PARAGRAPH_SEPARATOR.join(paragraphs), body_format="text"):
            raise DeliveryError(
                f'An alert could not be sent to entry {self.position} of "to" in [alerts] '
                f"({self._notifier[0].service_name}). The next run retries it."
            )

    @cached_property
    def _notifier(self) -> Any:
        """An Apprise object with the services of `url`, or with none if it is invalid."""
        from apprise import Apprise

        notifier = Apprise()
        if not notifier.add(self.url):
            notifier.clear()
        return notifier

    def _fits_one_message(self, title: str, paragraphs: Sequence[str]) -> bool:
        text = PARAGRAPH_SEPARATOR.join([title, *paragraphs])
        is_short = len(paragraphs) <= MAX_PARAGRAPHS_PER_MESSAGE
        return is_short and all(_is_within_limits(service, text) for service in self._notifier)


def list_addresses(urls: Sequence[str]) -> list[AlertAddress]:
    return [AlertAddress(position, url) for position, url in enumerate(urls, 1)]


def _is_within_limits(service: Any, text: str) -> bool:
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    if 0 < service.body_max_line_count <= text.count("\n"):
        return False
    converted_text = convert_between(NotifyFormat.TEXT, service.resolve_format(NotifyFormat.TEXT), text)
    # Services count characters, UTF-16 units or bytes, and the byte count is the largest.
    return bool(service.body_maxlen <= 0 or len(converted_text.encode()) <= service.body_maxlen * MAX_LIMIT_SHARE)
