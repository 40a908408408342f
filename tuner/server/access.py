"""Who may call the server: local clients, or those with the bearer token."""

import os
from hmac import compare_digest

from starlette.types import Scope

from tuner.core.origins import is_cross_site, is_loopback_address, is_loopback_host
from tuner.server.payloads import RequestError

TOKEN_VARIABLE = "TUNER_TOKEN"


def get_token() -> bytes:
    """Return the token, which is empty if none is set."""
    return os.fsencode(os.environ.get(TOKEN_VARIABLE, "").strip())


def validate_access(scope: Scope, headers: dict[str, str], token: bytes) -> None:
    """A page that rebinds its DNS name lacks the token, so with one any Host is accepted."""
    if token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not compare_digest(given.strip().encode("latin-1"), token):
            raise RequestError(401, f"Send the header `Authorization: Bearer ${TOKEN_VARIABLE}`.")
    else:
        # Another ASGI server may listen on any address. A Unix socket has no client address.
        is_local = not (client := scope.get("client")) or is_loopback_address(client[0])
        if not (is_local and is_loopback_host(headers.get("host", ""))):
            raise RequestError(
                403, f"Without {TOKEN_VARIABLE}, the client and the Host header must be loopback."
            )
    if is_cross_site(scope["method"], headers):
        raise RequestError(403, "Requests from web pages of another origin are refused.")
