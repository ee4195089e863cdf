"""The errors that `pricing` raises about its input."""

from collections.abc import Sequence

from carprice.core.errors import CarpriceError


class InsufficientDataError(CarpriceError):
    """The data cannot support a model or a curve. Where a count is too low, `count` and `minimum` are set."""

    def __init__(self, message: str, *, count: int | None = None, minimum: int | None = None) -> None:
        super().__init__(message)
        self.count = count
        self.minimum = minimum


class MissingColumnError(ValueError):
    """An input frame lacks `columns`. This is a bug in the caller: an unknown value must be an explicit null."""

    def __init__(self, columns: Sequence[str]) -> None:
        super().__init__(columns)
        self.columns = list(columns)

    def __str__(self) -> str:
        return f"The input frame lacks required columns: {', '.join(self.columns)}."


class FullFitRequiredError(Exception):
    """A model cannot be updated with these listings. The message is a clause that gives the reason."""
