"""Errors that the user can fix. They carry data, and each interface formats its own hint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class OptionHint:
    """An option that would resolve an error, named as in carprice.toml: `market`, `as_of`, `map`."""

    option: str
    example: str | None = None


HintFormatter = Callable[[OptionHint], str]


def format_command_line_hint(hint: OptionHint) -> str:
    """Return `hint` as a sentence that names a command-line option."""
    flag = "--" + hint.option.replace("_", "-")
    if hint.example is None:
        return f"Set {flag}."
    example = hint.example if hint.example.replace("-", "").isalnum() else f'"{hint.example}"'
    return f"Set {flag}, for example {flag} {example}."


class CarpriceError(Exception):
    """A failure that the user can fix. `str(error)` is one line: the locations, then the message, without the hint."""

    def __init__(self, message: str, *, hint: OptionHint | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.locations: list[str] = []  # outermost first, such as a file and then a sheet

    def __str__(self) -> str:
        return ": ".join([*self.locations, self.message])

    def format_with_hint(self, format_hint: HintFormatter) -> str:
        """Return the error's text, followed by its hint in the wording of one interface."""
        return f"{self} {format_hint(self.hint)}" if self.hint else str(self)


@contextmanager
def locate_errors(location: str | None) -> Iterator[None]:
    """Prefix `location` to any `CarpriceError` raised in the block, keeping the error's type and data."""
    try:
        yield
    except CarpriceError as error:
        if location and error.locations[:1] != [location]:
            error.locations.insert(0, location)
        raise
