"""Removes secrets and absolute paths from the free text that monitors see: titles, comments and summaries."""

from collections.abc import Iterable

import re2

from interlock.errors import truncate_utf8

_SCAN_FACTOR = 4  # Times `max_bytes`, so that a secret across that limit is still matched in full.
_SECRET_MASK = "[redacted]"
_SECRET_NAME = (
    r"[\w.-]*(?:secret|token|passw(?:or)?d|passphrase|pwd|credentials?"
    r"|(?:api|access|account|private|secret|signing)[_-]?key)"
)
_ASSIGNMENT = r"""\\?["']?\s*(?::=|=>|[:=])\s*"""
_VALUE = r"""(?:"(?:\\.|[^"])*"?|'[^']*'?|\\"[^"]*"?|[^\s,;&:=][^\s,;&]*)"""
_BEFORE_PATH = r"^|[\s=:,;(\[{>@|“‘«]|\s-[A-Za-z]|\x1b\[[\d;]*m"  # noqa: RUF001
_IN_PATH = r"""[^\s"'`,;)\]}]"""

# re2 takes linear time on any input. Group 1 is kept.
_RULES = [
    (re2.compile(pattern), r"\1" + mask)
    for pattern, mask in [
        (r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|$)", _SECRET_MASK),
        (r"(?i)(\b[a-z][a-z0-9+.-]*://)[^\s/]+@", _SECRET_MASK + "@"),
        (r"(?i)(\bauthorization[\"']?\s*[:=]\s*[\"']?)(?:\w+ +)?[^\s\"']+", _SECRET_MASK),
        (r"(?i)(\bbearer +)(?:[\w.~+/=-]{16,}|[\w.~+/=-]*\d[\w.~+/=-]*)", _SECRET_MASK),
        (r"(?i)(\bcookie[\"']?: *[\"']?)[^\s=]+=[^\n]*", _SECRET_MASK),
        (r"(\bcurl\b.* (?:-u *|--user[ =]))[^\s:]+:\S+", _SECRET_MASK),
        (r"(?i)([?&](?:[\w-]*signature|sig|key)=)[^\s&]+", _SECRET_MASK),
        (r"(\bhooks\.slack\.com/|\bdiscord\.com/api/webhooks/)\S+", _SECRET_MASK),
        (rf"(?i)(\b{_SECRET_NAME}(?:[_-]\w+)?{_ASSIGNMENT}){_VALUE}", _SECRET_MASK),
        (rf"(?i)(--{_SECRET_NAME} +){_VALUE}", _SECRET_MASK),
        (rf"(\b[A-Z][A-Z0-9_]*_(?:KEY|PASS){_ASSIGNMENT}){_VALUE}", _SECRET_MASK),
        (r"()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", _SECRET_MASK),
        (r"()\b(?:AKIA|ASIA)[A-Z0-9]{16}\b", _SECRET_MASK),
        (r"()\b(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|pypi-|hf_|AIza)[\w-]{16,}", _SECRET_MASK),
        (r"()\b[spr]k[-_][\w-]{16,}", _SECRET_MASK),
        (r"(?i)()\b(?:file://|[a-z][a-z0-9+.-]*:///)\S+", "[path]"),
        (r"()\*\*/[^\s*]*[^\s*/]\*\*", "[path]"),  # Bold in Markdown, and not a glob.
        (r"""(["'`])~?/[^"'`\n]+""", "[path]"),
        (rf"({_BEFORE_PATH})(?:(?:~[a-z]*)?/[^\s/\"'`,;)\]}}]|[A-Z]:[\\/]){_IN_PATH}*", "[path]"),
        (rf"(<|(?:^|\s)/)/[\w.-]+/{_IN_PATH}+", "[path]"),  # Two parts, unlike an end tag or a comment.
    ]
]
_ANY_RULE = re2.compile("|".join(f"(?:{pattern.pattern})" for pattern, _ in _RULES))
_SECRET_RULES = [(rule, mask) for rule, mask in _RULES if _SECRET_MASK in mask]
_ANY_SECRET_RULE = re2.compile("|".join(f"(?:{rule.pattern})" for rule, _ in _SECRET_RULES))
_LAST_WORD = re2.compile(r"\s\S*$")


def contains_secret(text: str) -> bool:
    """Whether any part of `text` matches a credential pattern."""
    return bool(_ANY_SECRET_RULE.search(text.encode(errors="replace").decode()))


def redact_arguments(words: Iterable[str]) -> list[str]:
    """A command's `words`, each cut off where a secret starts. Paths are kept."""
    redacted: list[str] = []
    for word in words:
        # The program and the previous word can mark this one as a secret, as in `curl -u` or `--token`.
        context = "".join(
            f"{previous} " for previous in [*redacted[:1], *redacted[1:][-1:]] if _SECRET_MASK not in previous
        )
        masked = context + word
        for pattern, replacement in _SECRET_RULES:
            masked = pattern.sub(replacement, masked)
        prefix, mask, _ = masked.partition(_SECRET_MASK)
        redacted.append(prefix[len(context) :] + mask)
    return redacted


def redact_text(text: str, max_bytes: int = 1000) -> str:
    """Returns `text` with secrets and absolute paths masked, truncated to `max_bytes`."""
    original, text = text, truncate_utf8(text, max_bytes * _SCAN_FACTOR)
    if _ANY_RULE.search(text):
        if text != original:  # Masks shorten the text, which could expose a truncated secret.
            text = _LAST_WORD.sub(" …", text)
        for pattern, replacement in _RULES:
            text = pattern.sub(replacement, text)
    return truncate_utf8(text, max_bytes)
