"""One request to S3, sent with the client and the settings of an s3fs file system."""

import io
import time
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from streampca.fs.stores import retries
from streampca.fs.stores.bodies import Room, receive


def call(
    fs: Any, method: str, path: str, room: Room | None = None, /, **parameters: Any
) -> dict[str, Any]:
    """Send a request about a bucket or a key, with retries.

    The reply's body is read whole, into `room` if that has its length.
    """
    bucket, key, version = fs.split_path(path)
    place = {"Bucket": bucket, "Key": key, "VersionId": version}
    given = {name: value for name, value in place.items() if value} | parameters
    return retries.retried(_attempt, fs, method, given, room)


def _attempt(fs: Any, method: str, parameters: dict[str, Any], room: Room | None) -> dict[str, Any]:
    from botocore.exceptions import ClientError
    from fsspec.asyn import sync
    from s3fs.errors import translate_boto_error

    send = _send_watched if "Body" in parameters else partial(_send, room=room)
    try:
        reply: dict[str, Any] = sync(fs.loop, send, fs, method, parameters)
    except ClientError as error:
        raise translate_boto_error(error) from error
    return reply


async def _send(fs: Any, method: str, parameters: dict[str, Any], room: Room | None = None) -> Any:
    """Upstream: s3fs's own calls retry in two nested loops, which no option shortens."""
    await fs.set_session()
    parsers = fs.session.get_component("response_parser_factory")
    parsers.set_parser_defaults(timestamp_parser=_parse_time)
    request = getattr(await fs.get_s3(parameters["Bucket"]), method)
    reply = await request(**fs._get_s3_method_kwargs(request, fs.req_kw, **parameters))
    if stream := reply.get("Body"):
        try:
            reply["Body"] = await receive(stream, reply.get("ContentLength"), room)
        finally:
            stream.close()
    return reply


def _parse_time(text: Any) -> datetime:
    """Give what botocore would. Its own way takes two thirds of the time of a listing."""
    from email.utils import parsedate_to_datetime

    from botocore.utils import parse_timestamp

    with suppress(ValueError):
        if str(text).endswith("Z"):  # as in a listing
            return datetime.fromisoformat(text)
        if str(text).endswith(" GMT"):  # as in a header
            return parsedate_to_datetime(text)
    parsed: datetime = parse_timestamp(text)
    return parsed


class _WatchedBody(io.BytesIO):
    """Bytes to send, which know when some were last taken."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.moved = time.monotonic()

    def read(self, size: int | None = -1) -> bytes:
        self.moved = time.monotonic()
        return super().read(size)


async def _send_watched(fs: Any, method: str, parameters: dict[str, Any]) -> Any:
    """Send a body. The client's timeout starts only at its end, so a stall before it would hang."""
    import asyncio

    patience = fs.config_kwargs.get("read_timeout") or retries.STALL_SECONDS
    await fs.set_session()  # which may take long, and is no stall
    body = _WatchedBody(parameters["Body"])
    sending = asyncio.ensure_future(_send(fs, method, parameters | {"Body": body}))
    while not sending.done():
        left = body.moved + patience - time.monotonic()
        if left <= 0:
            sending.cancel()
            raise TimeoutError
        await asyncio.wait([sending], timeout=left)
    return sending.result()
