"""Parses one word of a shell line, removing quotes as bash does."""

import glob
import re
from dataclasses import dataclass

_SEGMENT = re.compile(
    r"""'(?P<single>[^']*+)'
      | "\$\(cat[ ]<<[ ]?'(?P<end>\w++)'\n
          (?P<heredoc>(?:(?![ \t]*+(?P=end))[^\n]*+\n)*+)
        (?P=end)\n[ \t]*+\)"
      | "(?P<double>(?:[^"\\$`]++|\\.|\$(?=["|) ]))*+)"
      | \\(?P<escaped>[^\n])
      | (?P<bare>(?:[^\x00-\x20\x7f'"\\$`;&|<>(){}\[]++|\{\w*+\})++)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r'\\(?:([$`"\\])|\n)')
# Before version 4, bash ignores heredocs when it scans for the end of `$(`, so an unbalanced `)` is unsafe.
_BALANCED_PARENTHESES = re.compile(r"""(?<!\\)\([^()'"`\\\n]*+\)""")
_UNSAFE_HEREDOC_TEXT = re.compile(r"[)\x00-\x08\x0b-\x1f\x7f]|\\\n")
_TILDE_PREFIX = re.compile("(^|[=:])~")


@dataclass(frozen=True, slots=True)
class Word:
    """A shell word after quote removal."""

    text: str
    is_literal: bool = True  # If False, bash will expand it, and `text` is the source without quotes.
    glob: str = ""  # Set if it has unquoted wildcards. Matches at least what bash would.
    from_heredoc: bool = False  # Contains `"$(cat <<'EOF' ... )"`, as agents' commit messages do.


def parse_word(raw_text: str) -> Word:
    """Parses the source text of one word. Unsupported syntax yields a non-literal word."""
    texts, patterns, has_wildcard, from_heredoc, position = [], [], False, False, 0
    while position < len(raw_text):
        segment = _SEGMENT.match(raw_text, position)
        if (
            not segment
            or _TILDE_PREFIX.search(segment["bare"] or "")
            or _UNSAFE_HEREDOC_TEXT.search(_BALANCED_PARENTHESES.sub("", segment["heredoc"] or ""))
        ):
            return Word(re.sub(r"""\$'|["'\\]""", "", raw_text), is_literal=False)
        text = segment[segment.lastgroup or 0]
        if segment["double"]:
            text = _ESCAPE.sub(r"\1", text)
        elif segment["end"]:
            text, from_heredoc = text.rstrip("\n"), True
        texts.append(text)
        if segment["bare"]:
            has_wildcard = has_wildcard or "*" in text or "?" in text
            patterns.append(text.replace("?", "*"))  # How much `?` matches depends on the locale.
        else:
            patterns.append(glob.escape(text))
        position = segment.end()
    return Word("".join(texts), glob="".join(patterns) if has_wildcard else "", from_heredoc=from_heredoc)
