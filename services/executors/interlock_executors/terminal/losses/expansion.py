"""Expands a word of a syntax tree as bash would: braces, `~`, variables, substitutions and globs."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice

from tree_sitter import Node

from interlock_common.shell.parser import check_deadline
from interlock_executors.terminal.losses.invocation import UNKNOWN, UNKNOWN_NAME

MATCHES_DOTFILES = "GLOBIGNORE"  # While this variable is set, `*` also matches names that start with a dot.

_MAX_BRACE_WORDS = 1000
_SPECIAL = "*?[]{},~ \t\n"
# A quoted special character is kept as a private-use character until the expansion is complete.
_QUOTED = "".join(chr(0x10FF10 + index) for index in range(len(_SPECIAL)))
_QUOTE, _UNQUOTE = str.maketrans(_SPECIAL, _QUOTED), str.maketrans(_QUOTED, _SPECIAL)
_QUOTE_BRACES = {ord(character): _QUOTE[ord(character)] for character in "{},~"}
_ESCAPE_GLOB = _UNQUOTE | {_QUOTE[ord(special)]: f"[{special}]" for special in "*?["}
_BRACES = re.compile(r"\{([^{}]*,[^{}]*|-?\w+\.\.-?\w+(?:\.\.-?\d+)?)\}")
_PARAMETER = re.compile(r"\$\{?(\w+|[@*$])(?:(:?[-?]|%%?|##?)([^$`'\"\\~{}]*))?\}?")
_WILDCARD = re.compile(rf"[*?{UNKNOWN_NAME}]|\[.+\]")
_DYNAMIC = ("simple_expansion", "expansion", "command_substitution")


def get_text(node: Node) -> str:
    """Returns the source text of `node`."""
    return (node.text or b"").decode(errors="replace")


@dataclass(frozen=True)
class Expander:
    """Expands words for one state of the shell. What it can't know becomes UNKNOWN."""

    directory: str
    variables: Mapping[str, str]
    get_output: Callable[[Node], str]  # Of a command substitution.
    deadline: float

    def expand_word(self, node: Node) -> list[str]:
        """Returns the arguments that `node` becomes."""
        inner = node.named_children[0] if node.type == "string" and node.named_child_count == 1 else node
        if inner.type in _DYNAMIC and get_text(node).strip('"') == get_text(inner):
            value = self._get_value(inner)
            if inner is not node:
                words = [line.translate(_QUOTE) for line in value.split("\n") if line] or [""]
            else:
                words = [UNKNOWN] if "IFS" in self.variables else value.translate(_QUOTE_BRACES).split()
        else:
            patterns = list(islice(_expand_braces(self._flatten_node(node)), _MAX_BRACE_WORDS + 1))
            if len(patterns) > _MAX_BRACE_WORDS:
                return [UNKNOWN]
            words = [word for pattern in patterns for word in self._expand_tilde(pattern).split() or [""]]
        return [name for word in words for name in self._expand_glob(word)]

    def expand_value(self, node: Node) -> str:
        """Returns the value that `node` has in an assignment, where nothing is split or globbed."""
        inner = node.named_children[0] if node.type == "string" and node.named_child_count == 1 else node
        if inner.type in _DYNAMIC and get_text(node).strip('"') == get_text(inner):
            return self._get_value(inner)
        return self._expand_tilde(self._flatten_node(node)).translate(_UNQUOTE)

    def _flatten_node(self, node: Node) -> str:
        text = get_text(node)
        if node.type in ("word", "number", "brace_expression", "variable_name") or not node.is_named:
            if text == "$" and node.next_sibling:  # A translated string, or `$$` that was split in two.
                return UNKNOWN
            return re.sub(r"\\(.)", lambda escape: escape[1].translate(_QUOTE), text.lstrip("\n"))
        if node.type == "raw_string":
            return text[1:-1].translate(_QUOTE)
        if node.type == "ansi_c_string" and "\\" not in text:
            return text[2:-1].translate(_QUOTE)
        if node.type == "string":
            return self._flatten_string(node).translate(_QUOTE)
        if node.type in ("concatenation", "command_name"):
            return "".join(map(self._flatten_node, node.children))
        if node.type in _DYNAMIC:
            if "IFS" in self.variables:  # The value is split at other characters than blanks.
                return UNKNOWN
            return self._get_single_value(node).translate(_QUOTE_BRACES)
        return {"arithmetic_expansion": UNKNOWN_NAME, "process_substitution": "/dev/fd/63"}.get(
            node.type, UNKNOWN
        )

    def _flatten_string(self, node: Node) -> str:
        source, segments, position = node.text or b"", [], 1
        for child in node.named_children:
            if child.type != "string_content":
                # tree-sitter counts the blanks before an expansion as part of it.
                start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
                segments.append(_unescape_string(source[position:start]))
                segments.append(
                    self._get_single_value(child) if child.type in _DYNAMIC else self._flatten_node(child)
                )
                position = child.end_byte - node.start_byte
        return "".join([*segments, _unescape_string(source[position:-1])])

    def _get_single_value(self, node: Node) -> str:
        """Text that is joined to one of several possible lines could name any path."""
        value = self._get_value(node)
        return UNKNOWN if "\n" in value else value

    def _get_value(self, node: Node) -> str:
        if node.type == "command_substitution":
            return self.get_output(node)
        if not (parameter := _PARAMETER.fullmatch(get_text(node).strip())):
            return UNKNOWN
        name, operator, operand = parameter.groups("")
        if name in ("$", "RANDOM", "BASHPID"):
            return UNKNOWN_NAME
        if name == "TMPDIR" and name not in self.variables and operator.endswith("-"):
            return operand
        value = self.variables.get(name, self.directory if name == "PWD" else UNKNOWN)
        if operator == ":-":
            return value or operand
        if operator[:1] not in ("%", "#"):
            return value
        return UNKNOWN if UNKNOWN in value or "\n" in value else _remove_affix(value, operator, operand)

    def _expand_tilde(self, pattern: str) -> str:
        prefix = re.match(r"(\w+=)?~([^/]*)", pattern)
        if not prefix:
            return pattern
        home = {"": self.variables.get("HOME", UNKNOWN), "+": self.directory}.get(prefix[2], UNKNOWN)
        return (prefix[1] or "") + home.translate(_QUOTE) + pattern[prefix.end() :]

    def _expand_glob(self, pattern: str) -> list[str]:
        literal = pattern.translate(_UNQUOTE)
        if UNKNOWN in pattern or not _WILDCARD.search(pattern):
            return [literal]
        if UNKNOWN in self.directory and not pattern.startswith("/"):
            return [literal]
        prefixes = [""]
        for component in pattern.split("/"):
            prefixes = [path for prefix in prefixes for path in self._match_component(prefix, component)]
        paths = {prefix[:-1] for prefix in prefixes} - {""}
        matches = sorted(path for path in paths if os.path.lexists(os.path.join(self.directory, path)))
        # A loop's variable may be joined to other text, and must then still stand for any name.
        return [literal, *matches] if UNKNOWN_NAME in pattern else matches or [literal]

    def _match_component(self, prefix: str, component: str) -> Iterator[str]:
        check_deadline(self.deadline)
        if not _WILDCARD.search(component):
            yield f"{prefix}{component.translate(_UNQUOTE)}/"
            return
        if component == "**":  # Recursive in zsh, and in bash with globstar.
            yield prefix
        try:
            entries = list(os.scandir(os.path.join(self.directory, prefix)))
        except OSError:
            return
        pattern = component.replace("[^", "[!").replace(UNKNOWN_NAME, "*").translate(_ESCAPE_GLOB)
        pattern = re.sub(r"\[!?\[:.*\]", "*", pattern)  # fnmatch has no character classes.
        matches_dotfiles = component.startswith(".") or MATCHES_DOTFILES in self.variables
        for entry in entries:
            if (matches_dotfiles or not entry.name.startswith(".")) and fnmatchcase(entry.name, pattern):
                if component == "**" and entry.is_dir(follow_symlinks=False):
                    yield from self._match_component(f"{prefix}{entry.name}/", component)
                else:
                    yield f"{prefix}{entry.name}/"


def _unescape_string(source: bytes) -> str:
    return re.sub(r'\\([$`"\\])', r"\1", source.decode(errors="replace"))


def _expand_braces(pattern: str) -> Iterator[str]:
    braces = _BRACES.search(pattern)
    if not braces:
        yield pattern
        return
    for alternative in braces[1].split(",") if "," in braces[1] else _expand_range(braces[1]):
        yield from _expand_braces(pattern[: braces.start()] + alternative + pattern[braces.end() :])


def _expand_range(bounds: str) -> list[str]:
    if numbers := re.fullmatch(r"(0|[1-9]\d?)\.\.([1-9]\d?)", bounds):
        first, last = sorted(map(int, numbers.groups()))
        return [str(number) for number in range(first, last + 1)]
    return [UNKNOWN_NAME]


def _remove_affix(value: str, operator: str, pattern: str) -> str:
    """Computes `${value%pattern}`, or the same with `%%`, `#` or `##` as `operator`."""
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        cut = length if operator[0] == "#" else len(value) - length
        affix, rest = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(affix, pattern):
            return rest
    return value
