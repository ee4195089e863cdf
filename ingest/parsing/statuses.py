"""Parses whether an ad is active, reserved, sold or removed."""

from functools import lru_cache

from carprice.ingest.parsing.lexicon import get_lexicon

# For each boolean field, the status that true means and the status that false means.
_FLAG_STATUSES = {
    "sold_flag": ("sold", "active"),
    "reserved_flag": ("reserved", "active"),
    "removed_flag": ("removed", "active"),
    "active_flag": ("active", "removed"),
}
STATUS_FIELDS = ("status", *_FLAG_STATUSES)
_MAX_STATUS_CHARACTERS = 60


@lru_cache(maxsize=10_000)
def parse_status(text: str, field: str = "status") -> str | None:
    """Return "active", "reserved", "sold", "removed" or None for a cell of `field`, one of STATUS_FIELDS."""
    if len(text) > _MAX_STATUS_CHARACTERS:
        return None
    if field in _FLAG_STATUSES:
        if_true, if_false = _FLAG_STATUSES[field]
        flag = text.removesuffix(".0")
        if get_lexicon("true").find_exact(flag):
            return if_true
        if get_lexicon("false").find_exact(flag):
            return if_false
    statuses = get_lexicon("status")
    if status := statuses.find_exact(text):
        return status
    # An unlisted phrase with a negation, such as "not yet sold", may mean the opposite of its status word.
    return None if get_lexicon("negation").find_first(text) else statuses.find_first(text)
