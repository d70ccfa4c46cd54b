"""Lossless decoding and encoding of file content."""

import codecs
import io
import re
from dataclasses import dataclass
from typing import AnyStr

from interlock.errors import Reason, RequestError
from interlock_common.workspace.diff import detect_wide_encoding

_UNSUPPORTED_CODECS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class DecodedFile:
    """A decoded file. `text` includes any BOM, and holds undecodable bytes as lone surrogates."""

    path: str
    text: str
    encoding: str
    is_encoding_explicit: bool

    def check_compatible(self, *request_texts: str) -> None:
        """Raises ENCODING_REQUIRED if `request_texts` are not ASCII and the guessed encoding is doubtful."""
        if not (
            self.is_encoding_explicit or all(map(str.isascii, request_texts))
        ) and _SURROGATE_ESCAPE.search(self.text):
            message = f"{self.path} is not valid {self.encoding}. Set `encoding`, or use only ASCII text."
            raise RequestError(Reason.ENCODING_REQUIRED, message, path=self.path)

    def encode(self, text: str) -> bytes:
        """Encodes `text` in the file's encoding. Raises ENCODING_REQUIRED for an unencodable character."""
        try:
            return text.encode(self.encoding, _get_error_handler(self.encoding))
        except UnicodeError:
            message = (
                f"The new text for {self.path} has a character that {self.encoding} can't encode. Remove or "
                "escape it."
            )
            raise RequestError(Reason.ENCODING_REQUIRED, message, path=self.path) from None


def decode_file(path: str, data: bytes, encoding: str = "") -> DecodedFile:
    """Decodes `data` with `encoding`, or else the encoding that its BOM declares, or else UTF-8.

    Raises ENCODING_REQUIRED unless encoding the result gives `data` again.
    """
    bom_encoding = detect_wide_encoding(data)
    codec = _resolve_codec(encoding) if encoding else bom_encoding or "utf-8"
    if codec in ("utf-16", "utf-32"):
        if not (bom_encoding and bom_encoding.startswith(codec)):
            message = f"{path} has no BOM for {codec}. Set `encoding` to {codec}-le or {codec}-be."
            raise RequestError(Reason.ENCODING_REQUIRED, message, path=path)
        codec = bom_encoding
    try:
        text = data.decode(codec, _get_error_handler(codec))
        if codec == "utf-8" or text.encode(codec, _get_error_handler(codec)) == data:
            return DecodedFile(path, text, codec, is_encoding_explicit=bool(encoding))
    except UnicodeError:
        pass
    message = f"{path} can't be read as {codec} and written back unchanged. Set `encoding`."
    raise RequestError(Reason.ENCODING_REQUIRED, message, path=path)


def split_lines(text: AnyStr) -> list[AnyStr]:
    """Splits `text` into lines that keep their endings. Unlike `splitlines`, only LF ends a line."""
    if isinstance(text, str):
        return io.StringIO(text, newline="\n").readlines()
    return io.BytesIO(text).readlines()


def _resolve_codec(name: str) -> str:
    try:
        canonical = codecs.lookup(name).name
        if canonical not in _UNSUPPORTED_CODECS:
            "".encode(canonical)  # Raises LookupError for a non-text codec such as base64.
            return "utf-8" if canonical == "utf-8-sig" else canonical
    except (LookupError, ValueError):
        pass
    raise RequestError(
        Reason.INVALID_REQUEST, "The encoding is unknown. Use a name such as utf-8 or latin-1."
    )


def _get_error_handler(encoding: str) -> str:
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
