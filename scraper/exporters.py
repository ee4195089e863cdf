"""Feed exporters."""

from typing import Any

from scrapy.exporters import CsvItemExporter

from carprice.core.escaping import escape_spreadsheet_cell


class TextCsvExporter(CsvItemExporter):
    """Escapes text cells, so that a spreadsheet does not evaluate a seller's title as a formula."""

    def serialize_field(self, field: Any, name: str, value: Any) -> Any:
        return escape_spreadsheet_cell(value) if isinstance(value, str) else super().serialize_field(field, name, value)
