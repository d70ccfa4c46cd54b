"""Runs `channel.send` by posting {"text": ...} to the webhook in WEBHOOK_URL. See docs/executors.md."""

import hashlib
import http.client
import json
import os
import sys
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from interlock.executor.outside import Call, Failed, OutsideExecutor

CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string", "minLength": 1, "maxLength": 4000}},
    "required": ["text"],
    "additionalProperties": False,
}

try:
    url = urlsplit(os.environ["WEBHOOK_URL"].strip())
    connect, port = CONNECTIONS[url.scheme], url.port
    if not url.hostname or url.username:
        raise ValueError
except (KeyError, ValueError):
    sys.exit("error: Set WEBHOOK_URL to an http:// or https:// address without a user name.")

# With the address in the version, what was approved for one webhook is never sent to another.
executor = OutsideExecutor("channel", version=f"1+{hashlib.sha256(url.geturl().encode()).hexdigest()[:8]}")


def format_preview(message: dict[str, Any]) -> str:
    """Returns the text that a reviewer sees for `message`."""
    return f"Post to {url.hostname}:\n\n{message['text']}"  # The rest of a webhook's address is its secret.


@executor.kind(SCHEMA, preview=format_preview, timeout=30, rollback="A message can't be taken back.")
def send(call: Call) -> str:
    """Posts a message to a webhook."""
    # http.client follows no redirect and repeats no request.
    with closing(connect(str(url.hostname), port or connect.default_port, timeout=20)) as connection:
        try:
            connection.connect()
        except OSError:
            raise Failed("The webhook can't be reached, and nothing was sent.") from None
        if call.stopping.is_set():
            raise Failed("It was stopped, and nothing was sent.")
        target = (url.path or "/") + (url.query and f"?{url.query}")
        headers = {"Content-Type": "application/json", "Idempotency-Key": call.run_id}
        connection.request("POST", target, json.dumps(call.input).encode(), headers)
        status = connection.getresponse().status
    if not 200 <= status < 300:
        raise Failed(f"The webhook answered with status {status}.")
    return f"The webhook answered with status {status}.\n"


if __name__ == "__main__":
    executor.serve()
