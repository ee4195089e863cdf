"""Reduces typed cars to what they say about the car, so that their wording does not affect a value."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.names.corrections import KnownModels, StoredTrims, correct_name
from carprice.ingest.names.stored_names import ModelKey
from carprice.ingest.names.tokenizer import TokenType, normalize_key, tokenize
from carprice.ingest.parsing.condition import CONDITION_LABELS, build_statement_patterns, detect_conditions
from carprice.ingest.parsing.equipment import build_negated_term_pattern, get_terms
from carprice.ingest.parsing.phrase_patterns import build_word_pattern
from carprice.ingest.parsing.regex import replace_regex
from carprice.ingest.records import Records
from carprice.services.market_cache import TypedTrim

TYPED_TEXT_FIELD = "typed_text"  # the whole description, beside the fields that were extracted from it

TrimReader = Callable[[Collection[TypedTrim]], Mapping[TypedTrim, StoredTrims]]


@dataclass
class TypedCarNormalizer:
    """Normalizes one batch of typed cars: call `prepare_records` before cleaning and `normalize_trims` after it."""

    known_models: KnownModels
    notes_by_line: dict[int, list[str]] = field(default_factory=dict)

    def prepare_records(self, records: Records) -> Records:
        """Return `records` with corrected names, and with statements of the condition moved to their own column."""
        columns = {name: records.cells[name].combine_chunks() for name in records.cells.column_names}
        nulls = pa.nulls(len(records.lines), pa.string())
        if (texts := columns.pop(TYPED_TEXT_FIELD, None)) is not None:
            conditions = detect_conditions(pc.utf8_lower(texts), is_short=True)
            if conditions.any():
                detected = pa.array(CONDITION_LABELS).take(conditions)
                columns["condition"] = pc.coalesce(columns.get("condition", nulls), detected)
                if titles := columns.get("title"):
                    stripped = _remove_matches(titles, build_statement_patterns())
                    columns["title"] = pc.if_else(detected.is_valid(), stripped, titles)
        names = (columns.get(name, nulls).to_pylist() for name in ("title", "make", "model", "market"))
        corrected = [self._correct_name(*row) for row in zip(records.lines.tolist(), *names, strict=True)]
        for index, name in enumerate(("title", "model")):
            if name in columns:
                columns[name] = pa.array([row[index] for row in corrected], pa.string())
        return replace(records, cells=pa.table(columns))

    def normalize_trims(self, cars: pa.Table, read_trims: TrimReader) -> pa.Table:
        """Return the cleaned `cars` without unknown words in `trim`, and with those in a column `unrecognized`."""
        trims = []
        unrecognized = []
        rows = cars.select(["market", "make", "model", "trim", "title"]).to_pylist()
        keys = [ModelKey(car["market"], car["make"], car["model"]) for car in rows]
        stored_trims = read_trims({(key, car["trim"]) for key, car in zip(keys, rows, strict=True) if car["trim"]})
        for key, car in zip(keys, rows, strict=True):
            trim, words = stored_trims[key, car["trim"]].normalize_trim(car["trim"]) if car["trim"] else (None, [])
            equipment_keys = _find_equipment_keys(car["title"]) if words else set()
            words = [word for word in words if normalize_key(word) not in equipment_keys]
            trims.append(trim)
            unrecognized.append(" ".join([*words, *_find_unread_numbers(car["title"], car["model"])]) or None)
        cars = cars.set_column(cars.column_names.index("trim"), "trim", pa.array(trims, pa.string()))
        return cars.append_column("unrecognized", pa.array(unrecognized, pa.string()))

    def build_notes(self, cars: pa.Table) -> dict[int, list[str]]:
        """Return, by line, a sentence for each correction, unrecognized text and dropped value of `cars`."""
        notes = {}
        for car in cars.select(["line", "unrecognized", "dropped_values"]).to_pylist():
            sentences = list(self.notes_by_line.get(car["line"], ()))
            if car["unrecognized"]:
                sentences.append(f"Not understood, and ignored: {car['unrecognized']}.")
            if car["dropped_values"]:
                sentences += [f"Ignored {name} {reason}." for name, reason in json.loads(car["dropped_values"]).items()]
            notes[car["line"]] = sentences
        return notes

    def _correct_name(
        self, line: int, title: str | None, make: str | None, model: str | None, market: str | None
    ) -> tuple[str | None, str | None]:
        """Return the title and the model of one car. Only the model is corrected if there are both."""
        if not (title or model):
            return title, model
        prefix = f"{' '.join(make.split())} " if make else ""
        text, self.notes_by_line[line] = correct_name(f"{prefix}{model or title}", self.known_models, market)
        text = text.removeprefix(prefix)
        return (title, text) if model else (text, model)


def join_car_notes(notes_by_line: Mapping[int, list[str]]) -> list[str]:
    """Return the notes of all cars. If there are several cars, each note starts with its car's line."""
    is_numbered = len(notes_by_line) > 1
    return [f"Car {line}: {note}" if is_numbered else note for line, notes in notes_by_line.items() for note in notes]


def _remove_matches(texts: pa.Array, patterns: Iterable[str]) -> pa.Array:
    for pattern in patterns:
        # Adjacent matches share a boundary character, so one pass removes only every second one.
        for _ in range(2):
            texts = replace_regex(texts, f"(?i){pattern}", " ")
    return texts


def _find_equipment_keys(title: str | None) -> set[str]:
    """Return the keys of the words of `title` that name equipment or a drivetrain."""
    patterns = [
        pattern
        for table in ("equipment", "drivetrain")
        for pattern in (build_negated_term_pattern(table), build_word_pattern(*get_terms(table).values()))
    ]
    [remainder] = _remove_matches(pa.array([title or ""]), ["|".join(patterns)]).to_pylist()
    return {token.key for token in tokenize(title or "")} - {token.key for token in tokenize(remainder)}


def _find_unread_numbers(title: str | None, model: str | None) -> list[str]:
    """Return the amounts and dates of `title`, which no field took."""
    return [
        token.text
        for token in tokenize(title or "")
        if token.type in (TokenType.NOISE, TokenType.YEAR) and token.key != model and any(map(str.isdigit, token.key))
    ]
