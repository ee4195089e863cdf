"""Converts exceptions to error responses."""

from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from carprice.core.errors import CarpriceError, OptionHint
from carprice.db.errors import EXPECTED_ERRORS, format_error
from carprice.web.responses import EscapedJSONResponse
from carprice.web.templating import render_page


@dataclass(frozen=True)
class ErrorResponse:
    """The reason why a request failed, in one line."""

    detail: str


def format_request_hint(hint: OptionHint) -> str:
    """Return `hint` as a sentence that names a request field."""
    example = f', for example "{hint.example}"' if hint.example else ""
    return f'Set "{hint.option}"{example}.'


def handle_error(request: Request, error: Exception) -> Response:
    """Respond with JSON under /api/, and with the error page elsewhere."""
    status_code, detail = _describe_error(error)
    detail = detail.encode(errors="replace").decode()  # a JSON request can contain an unpaired surrogate
    if request.scope["path"].startswith("/api/"):
        return EscapedJSONResponse({"detail": detail}, status_code, getattr(error, "headers", None))
    return render_page(request, "error.html", status_code, error_message=detail)


def _describe_error(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"][1:] or first_error["loc"]))
        return 422, f"{location}: {first_error['msg']}."
    if isinstance(error, CarpriceError):
        return 400, error.format_with_hint(format_request_hint)
    if isinstance(error, EXPECTED_ERRORS):
        return 503, format_error(error)
    return 500, "Internal error in carprice. The server's log has the traceback."
