"""How the client of each kind of store is set up, where the user has not said."""

import os
from collections.abc import Mapping
from typing import Any

from streampca.fs.pool import REQUESTS_AT_ONCE
from streampca.fs.stores import retries

# The extra that installs the client of each protocol.
EXTRAS = {
    **dict.fromkeys(("s3", "s3a"), "s3"),
    **dict.fromkeys(("gs", "gcs"), "gcs"),
    **dict.fromkeys(("az", "abfs", "abfss"), "azure"),
    **dict.fromkeys(("http", "https"), "http"),
}
# These keep no listings, and hand every option that they do not know to the SSH client.
_WITHOUT_LISTINGS_CACHE = ("sftp", "ssh")


def client_options(protocol: str, given: Mapping[str, Any], *, is_direct: bool) -> dict[str, Any]:
    """Return the options that replace or add to the user's.

    Without `is_direct`, another file system sends the requests, such as that of a zip file.
    """
    if protocol in _WITHOUT_LISTINGS_CACHE:
        return {}
    options: dict[str, Any] = {"use_listings_cache": False}  # a cached listing would hide a change
    if EXTRAS.get(protocol) == "s3":
        config: dict[str, Any] = {
            "max_pool_connections": REQUESTS_AT_ONCE,
            "connect_timeout": retries.STALL_SECONDS,
            "read_timeout": retries.STALL_SECONDS,
        }
        if is_direct and "AWS_MAX_ATTEMPTS" not in os.environ:
            config["retries"] = {"total_max_attempts": 1}  # they would multiply with ours
        options["config_kwargs"] = config | dict(given.get("config_kwargs") or {})
    if EXTRAS.get(protocol) == "http":
        options["get_client"] = given.get("get_client", web_session)
    return options


async def web_session(**options: Any) -> Any:
    """Open an aiohttp session that waits for as long as bytes arrive."""
    import aiohttp

    stall = retries.STALL_SECONDS
    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=stall, sock_read=stall))
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=REQUESTS_AT_ONCE)
    return aiohttp.ClientSession(**options)
