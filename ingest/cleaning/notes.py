"""A statement of what the cleaner has inferred, for the summary of an import."""

from dataclasses import dataclass

from carprice.core.errors import HintFormatter, OptionHint


@dataclass(frozen=True)
class Note:
    text: str
    hint: OptionHint | None = None  # the option that overrides the inference

    def format_with_hint(self, format_hint: HintFormatter) -> str:
        """Return the text, followed by the hint in the wording of one interface."""
        if not self.hint:
            return self.text
        instruction = format_hint(self.hint)
        return f"{self.text} If that is wrong, {instruction[0].lower()}{instruction[1:]}"
