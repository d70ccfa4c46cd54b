"""Reads single keys, discarding any that were pressed before the prompt was displayed."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from interlock_cli.render.terminal import Screen, Span

EOF_KEY = "\x04"  # Ctrl-D, or the terminal was closed.
_STDIN_FD = 0
# The next preview is printed within milliseconds, so the second key of a double press arrives after it.
_DEBOUNCE_SECONDS = 0.3


def has_keyboard() -> bool:
    """Returns whether stdin is a terminal."""
    return os.isatty(_STDIN_FD)


class Keyboard:
    """Prompts on a terminal in cbreak mode. `line_mode` holds the original termios attributes."""

    def __init__(self, screen: Screen, line_mode: list[Any]) -> None:
        self._screen = screen
        self._line_mode = line_mode

    def read_key(self, *question: Span) -> str:
        """Prints `question` once no key has arrived for `_DEBOUNCE_SECONDS`, and returns the next key."""
        self._screen.flush()
        termios.tcdrain(_STDIN_FD)
        while (early_key := self.poll_key(_DEBOUNCE_SECONDS)) is not None:
            if early_key == EOF_KEY:
                return EOF_KEY
        self._screen.write_line(*question, end="")
        self._screen.flush()
        key = ""
        try:
            key = self.poll_key(None) or ""
        finally:
            self._screen.write_line(key if key.isprintable() else "")
        return key

    def poll_key(self, timeout_seconds: float | None) -> str | None:
        """Returns the next key, None after `timeout_seconds`, or "" for a paste or an escape sequence."""
        if not select.select([_STDIN_FD], [], [], timeout_seconds)[0]:
            return None
        pressed = os.read(_STDIN_FD, 4096) or EOF_KEY.encode()
        return pressed.decode(errors="replace").lower() if len(pressed) == 1 else ""

    def read_line(self, question: str) -> str | None:
        """Prints `question` and reads a line with the terminal's line editing. Returns None for Ctrl-D."""
        termios.tcsetattr(_STDIN_FD, termios.TCSANOW, self._line_mode)
        try:
            self._screen.write_line(question, end="")
            self._screen.flush()
            line = os.read(_STDIN_FD, 4096)
        finally:
            tty.setcbreak(_STDIN_FD)
        if not line.endswith(b"\n"):
            self._screen.write_line()
            return None
        return line.decode(errors="replace").strip()

    @contextmanager
    def release_terminal(self) -> Iterator[None]:
        """Restores line mode and ignores SIGINT while a child process uses the terminal."""
        self._screen.flush()
        # Not SIG_IGN, which the program would inherit.
        saved_handlers = {
            signal_number: signal.signal(signal_number, lambda *_: None)
            for signal_number in (signal.SIGINT, signal.SIGCONT)
        }
        termios.tcsetattr(_STDIN_FD, termios.TCSANOW, self._line_mode)
        try:
            yield
        finally:
            for signal_number, handler in saved_handlers.items():
                signal.signal(signal_number, handler)
            tty.setcbreak(_STDIN_FD)


@contextmanager
def open_keyboard(screen: Screen) -> Iterator[Keyboard]:
    """Puts the terminal in cbreak mode, and restores its mode on exit, including after SIGTERM."""
    saved_mode = termios.tcgetattr(_STDIN_FD)
    saved_sigterm = signal.signal(signal.SIGTERM, lambda signal_number, _frame: sys.exit(128 + signal_number))
    # A shell resets the terminal on Ctrl-Z.
    saved_sigcont = signal.signal(signal.SIGCONT, lambda *_: tty.setcbreak(_STDIN_FD))
    try:
        tty.setcbreak(_STDIN_FD)
        yield Keyboard(screen, saved_mode)
    finally:
        signal.signal(signal.SIGCONT, saved_sigcont)
        with suppress(termios.error):  # The window may have been closed.
            termios.tcsetattr(_STDIN_FD, termios.TCSAFLUSH, saved_mode)
        signal.signal(signal.SIGTERM, saved_sigterm)
