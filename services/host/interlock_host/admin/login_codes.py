"""One-time console login codes. Each is a file in the home that holds a token, so it survives a restart."""

import hashlib
import html
import secrets
import time
from contextlib import suppress
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock_common.durable_io import sync_directory, write_private_file

CODE_LIFETIME_MINUTES = 5
_CODE_DIRECTORY = "console-codes"


def create_login_link(home: Path, web_url: str, token: str) -> str:
    """Returns a console URL whose code can be redeemed once for `token`. Deletes expired codes."""
    for code_file in (home / _CODE_DIRECTORY).glob("*"):
        with suppress(FileNotFoundError):
            if _has_expired(code_file):
                code_file.unlink()
    code = secrets.token_urlsafe(18)
    write_private_file(_get_code_path(home, code.encode()), token.strip().encode())
    return f"{web_url}/#code={code}"  # A fragment reaches no proxy's log and no Referer.


def create_redirect_page(home: Path, link: str) -> str:
    """Returns the URL of a private file that redirects to `link`, since process arguments are public."""
    page = home / _CODE_DIRECTORY / f"{secrets.token_hex(8)}.html"
    write_private_file(page, f'<meta http-equiv="refresh" content="0; url={html.escape(link)}">'.encode())
    return page.as_uri()


def redeem_code(home: Path, code: bytes) -> bytes:
    """Consumes `code` and returns its token. Raises UNAUTHENTICATED if it is unknown, used or expired."""
    file = _get_code_path(home, code)
    with suppress(FileNotFoundError):
        token, expired = file.read_bytes(), _has_expired(file)
        file.unlink()  # Fails for all but one of concurrent callers.
        sync_directory(file.parent)
        if not expired:
            return token
    raise RequestError(Reason.UNAUTHENTICATED, "That link was already used, or has expired.")


def _get_code_path(home: Path, code: bytes) -> Path:
    return home / _CODE_DIRECTORY / hashlib.sha256(code).hexdigest()


def _has_expired(file: Path) -> bool:
    return abs(time.time() - file.stat().st_mtime) > CODE_LIFETIME_MINUTES * 60
