"""Reads a command's input from a file or from stdin."""

import os

from interlock.errors import Reason, RequestError
from interlock_cli.render.terminal import err

_MAX_INPUT_BYTES = 2**30  # The highest limit that a server can have. The input may be endless.


def read_input(source: str) -> bytes:
    """Returns the bytes of the file `source`, or of stdin if `source` is "-"."""
    if source == "-" and os.isatty(0):
        err.write_line(("Type the content, and end it with Ctrl-D.", "dim"))
    with open(0 if source == "-" else source, "rb", closefd=source != "-") as file:
        content = bytearray()
        while len(content) <= _MAX_INPUT_BYTES and (chunk := file.read1()):
            content += chunk
    if len(content) > _MAX_INPUT_BYTES:
        raise RequestError(
            Reason.LIMIT_EXCEEDED, "The content exceeds the limit `request_bytes`.", limit="request_bytes"
        )
    return bytes(content)
