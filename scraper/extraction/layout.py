"""What was learned of a site: where its records are, and which column holds which field."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

FORMAT_VERSION = 1

# In state, the keys from a record down to a value. In HTML: CSS selector, label, value type and occurrence.
ColumnPath = tuple[str, ...]
Row = dict[ColumnPath, str]


class Representation(StrEnum):
    STATE = "state"
    CARDS = "cards"
    AD_PAGE = "ad_page"
    SCHEMA_ORG = "schema.org"


class Locator(NamedTuple):
    """Finds the records of a page."""

    representation: Representation
    path: tuple[str, ...] = ()  # state: the source name and the keys; cards: one simple selector per level
    id_list_path: tuple[str, ...] = ()  # the list that selects the results from an id-keyed store


class FieldSource(NamedTuple):
    """A column that holds a field."""

    path: ColumnPath
    unit: str | None = None  # appended to a bare number
    unit_path: ColumnPath = ()  # a column with each row's unit; for a price, with its billing period
    scale: float = 1  # 0.01 for a price in cents
    is_veto: bool = False  # a row that has this column has no value for the field


@dataclass(frozen=True)
class TableLayout:
    locator: Locator
    fields: Mapping[str, tuple[FieldSource, ...]]  # the first source that has a value in a row is used
    examined_columns: frozenset[ColumnPath]  # candidates for a core field that need no second evaluation
    is_price_visible: bool = False

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        representation, path, id_list_path = data["locator"]
        fields = {
            name: tuple(FieldSource(tuple(path), unit, tuple(units), *rest) for path, unit, units, *rest in sources)
            for name, sources in data["fields"].items()
        }
        return cls(
            Locator(Representation(representation), tuple(path), tuple(id_list_path)),
            fields,
            frozenset(map(tuple, data["examined_columns"])),
            data["is_price_visible"],
        )


@dataclass(frozen=True)
class PageLayout:
    """The first table lists the ads. Any other supplies fields that the first lacks."""

    tables: tuple[TableLayout, ...]
    is_ad_page: bool = False

    @property
    def uses_schema_org(self) -> bool:
        return any(table.locator.representation is Representation.SCHEMA_ORG for table in self.tables)

    def to_json(self) -> dict[str, Any]:
        tables = [{**asdict(table), "examined_columns": sorted(table.examined_columns)} for table in self.tables]
        data = {"version": FORMAT_VERSION, "tables": tables, "is_ad_page": self.is_ad_page}
        # Built-in types only, so that the writer process need not import this package to unpickle them.
        return dict(json.loads(json.dumps(data)))

    @classmethod
    def from_json(cls, data: Mapping[str, Any] | None) -> Self | None:
        """Return the layout that `to_json` wrote, or None if `data` has another format version."""
        if not data or data.get("version") != FORMAT_VERSION:
            return None
        return cls(tuple(map(TableLayout.from_json, data["tables"])), data["is_ad_page"])

    def describe(self) -> list[str]:
        """Return one line per table and per field, for display."""
        lines = []
        for table in self.tables:
            representation = table.locator.representation
            lines.append(f"{representation}: {format_locator(table.locator)}".removesuffix(": "))
            for name, sources in table.fields.items():
                columns = dict.fromkeys(
                    format_column(source.path, representation) for source in sources if not source.is_veto
                )
                lines.append(f"  {name}: {' or '.join(columns)}")
        return lines


def format_locator(locator: Locator) -> str:
    return (" > " if locator.representation is Representation.CARDS else ".").join(locator.path)


def format_column(path: ColumnPath, representation: Representation) -> str:
    if representation is Representation.STATE:
        return ".".join(path)
    selector, label, *_ = path
    return f'{selector} labeled "{label}"'.strip() if label else selector
