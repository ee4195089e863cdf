"""JSON and CSV responses."""

import json
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from typing import Any

from fastapi.responses import JSONResponse, Response
from pydantic_core import to_json

from carprice.core.escaping import escape_json_control_characters
from carprice.reports.table_writers import Format, write_rows


class EscapedJSONResponse(JSONResponse):
    """JSON with control characters written as escapes, since responses are often printed to a terminal."""

    def render(self, content: Any) -> bytes:
        encoded = json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        return escape_json_control_characters(encoded).encode()


def build_json_response(content: object) -> Response:
    """Serialize the dataclass `content` directly. FastAPI would validate and copy it first."""
    encoded = escape_json_control_characters(to_json(content, inf_nan_mode="null").decode())
    return Response(encoded, media_type="application/json")


def build_csv_response(file_name: str, column_names: Sequence[str], rows: Iterable[Mapping[Any, Any]]) -> Response:
    buffer = StringIO()
    write_rows(column_names, ([row[name] for name in column_names] for row in rows), Format.csv, buffer)
    # Without a byte order mark, Excel reads UTF-8 as the system's legacy code page.
    content = buffer.getvalue().encode("utf-8-sig")
    return Response(content, 200, {"Content-Disposition": f'attachment; filename="{file_name}"'}, "text/csv")
