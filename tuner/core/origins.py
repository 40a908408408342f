"""Host and Origin checks, which keep other web pages in a user's browser from a local server."""

import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address


@lru_cache(maxsize=64)
def is_loopback_address(name: str) -> bool:
    """Return whether `name` is localhost or a loopback IP address, without resolving it."""
    try:
        return name.lower() == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def is_loopback_host(host: str) -> bool:
    """Check a Host header, to prevent DNS rebinding. Tunnels may use any port.

    >>> [is_loopback_host(host) for host in ("[::1]:80", "localhost", "localhost.example")]
    [True, True, False]
    """
    return is_loopback_address(re.sub(r":\d+$", "", host).strip("[]"))


def is_cross_site(method: str, headers: Mapping[str, str]) -> bool:
    """Return whether a page of another origin sent the request. Header names are in lower case."""
    server_origin = f"http://{headers.get('host', '')}".lower()
    if headers.get("origin", server_origin).lower() != server_origin:
        return True
    # A followed link changes nothing, and the page that held it cannot read the response.
    if method == "GET" and headers.get("sec-fetch-dest") == "document":
        return False
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
