"""Checks each request's Host header or token and its size, and adds security headers to each response."""

import base64
import binascii
import hmac
import ipaddress
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from carprice.core.errors import CarpriceError

MIN_TOKEN_LENGTH = 16
MAX_BODY_BYTES = 2 << 20
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}
_HOST_HEADER_PATTERN = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address. Names are not resolved: their owners control them."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def validate_token(host: str, token: str | None) -> None:
    if not token and not is_loopback(host):
        raise CarpriceError(
            f'The host "{host}" is not a loopback address, so it needs a token. '
            f"Set CARPRICE_TOKEN to a secret of {MIN_TOKEN_LENGTH} characters or more."
        )
    if token and len(token) < MIN_TOKEN_LENGTH:
        raise CarpriceError(f"CARPRICE_TOKEN must have at least {MIN_TOKEN_LENGTH} characters, got {len(token)}.")


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        handler = self._check_request(Headers(scope=scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _check_request(self, headers: Headers) -> Response | None:
        """Return the error response for a request that is rejected, or None."""
        if self._token:
            if not hmac.compare_digest(_parse_credential(headers.get("authorization", "")), self._token.encode()):
                detail = "Send the token as 'Authorization: Bearer TOKEN', or as the password of any user name."
                return _build_error_response(
                    401, detail, {"WWW-Authenticate": 'Basic realm="carprice", charset="UTF-8"'}
                )
        # Prevents DNS rebinding: a site could point its name at 127.0.0.1 and read data through a visitor's browser.
        elif not (
            (host := _HOST_HEADER_PATTERN.fullmatch(headers.get("host", ""))) and is_loopback(host[1] or host[2])
        ):
            return _build_error_response(
                421, "This server answers only as localhost. To use another name, set CARPRICE_TOKEN."
            )
        if "transfer-encoding" in headers:
            return _build_error_response(411, "State the body's length in Content-Length.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _build_error_response(413, f"The request body exceeds {MAX_BODY_BYTES >> 20} MB. Split the batch.")
        return None


def _parse_credential(authorization: str) -> bytes:
    scheme, _, credential = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() != b"basic":
        return credential.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credential).partition(b":")[2]
    except binascii.Error:
        return b""


def _build_error_response(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)
