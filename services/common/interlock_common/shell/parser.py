"""Extracts the commands of a shell line, and decides whether it is plain: it has no other effect.

tree-sitter parses some lines differently from bash. So a plain line contains only allowlisted node types, and
every byte in and between the nodes is validated.
"""

import re
import time
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Tree

from interlock_common.shell.words import Word, parse_word

_BASH = Language(tree_sitter_bash.language())
_MAX_NESTING_DEPTH = 16
_CHUNK_BYTES = 256  # Small, since the deadline is checked only when the parser requests a chunk.

_GROUP_TYPES = {"program", "list", "pipeline", "redirected_statement", "file_redirect", "heredoc_redirect"}
_SUBSTITUTION_TYPES = {"command_substitution", "process_substitution"}
_WORD_TYPES = _SUBSTITUTION_TYPES | {
    *("command_name", "word", "number", "string", "raw_string", "concatenation", "ansi_c_string"),
    *("translated_string", "expansion", "simple_expansion", "arithmetic_expansion", "brace_expression"),
}
_CONTROL_OPERATORS = {"&&", "||", ";", "|"}
_REDIRECT_OPERATORS = {">", ">>", ">|", "&>", "&>>", ">&", "<", "<&", "<<<"}
_GAP = re.compile(rb"(?:[ \t]++(?:\\\n)?|\n)*+")
_DELIMITER = re.compile(r"""(['"])(\w+)\1""")
BACKTICKS = re.compile("`([^`]*)`")


class TooComplexError(Exception):
    """Analysis of the line exceeded its deadline or a size limit."""


@dataclass
class Command:
    """One simple command of a shell line, with its assignments and redirections."""

    words: list[Word] = field(default_factory=list)  # Empty for a redirection without a command.
    assignments: list[Word] = field(default_factory=list)  # Its `NAME=value` prefixes.
    operator: str = ";"  # The preceding control operator. A newline counts as `;`.
    sources: list[Word] = field(default_factory=list)  # Input redirections.
    targets: list[Word] = field(default_factory=list)  # Output redirections.
    stdin: str = ""  # A heredoc or here-string.
    plain: bool = False
    misparsed: bool = False  # A placeholder for a parse error, which may conceal other commands.


def check_deadline(deadline: float) -> None:
    """Raises TooComplexError if `deadline`, a `time.monotonic` value, has passed."""
    if time.monotonic() > deadline:
        raise TooComplexError


def parse_tree(source: bytes, deadline: float) -> Tree:
    """Returns the syntax tree of `source`, or of as much of it as was read by `deadline`."""

    def read_chunk(offset: int, _point: object) -> bytes:
        return source[offset : offset + _CHUNK_BYTES] if time.monotonic() < deadline else b""

    return Parser(_BASH).parse(read_chunk)


def parse_line(line: str, deadline: float) -> list[Command]:
    """Returns the commands that appear in `line`. Either all are plain or none is."""
    parser = _LineParser(line.encode(), deadline)
    parser.parse_commands()
    commands = parser.commands
    if not parser.plain and "\\\n" in line:  # bash joins a word that is split over two lines.
        commands += _LineParser(line.replace("\\\n", "").encode(), deadline).parse_commands()
    for command in commands:
        command.plain = parser.plain
    return commands


class _LineParser:
    """Walks the syntax tree of `source`, collecting `commands` and clearing `plain` at unsupported syntax."""

    def __init__(self, source: bytes, deadline: float) -> None:
        self.commands: list[Command] = []
        self.plain = b"\0" not in source
        self._source, self._deadline = source, deadline
        self._remaining_bytes = _MAX_NESTING_DEPTH * len(source)  # A word includes its nested words' text.
        self._nested: list[Node] = []
        self._current: Command | None = None
        self._last_token_end = 0
        self._pending_operator = ";"  # Cleared when the next command begins.
        self._pending_redirect = ""  # Cleared when its target is parsed.
        self._heredoc: tuple[str, Command] | None = None  # The open heredoc's delimiter and command.

    def parse_commands(self) -> list[Command]:
        tree = parse_tree(self._source, self._deadline)
        if tree.root_node.has_error:
            self.plain = False
            self.commands.append(Command(misparsed=True))
        self._walk_tree(tree.root_node)
        self._require_for_plain(not self._heredoc and _GAP.fullmatch(self._source, self._last_token_end))
        while self._nested:
            self._find_nested_commands(self._nested.pop())
        return self.commands

    def _walk_tree(self, root: Node) -> None:
        stack = [root]
        while stack:
            check_deadline(self._deadline)
            node = stack.pop()
            if node.type == "command":
                self._begin_command(node)
                stack += reversed(node.children)
            elif node.type in _WORD_TYPES and node is not root:
                self._visit_word(node)
            elif node.type == "variable_assignment":
                self.plain = False
                self._nested.append(node)
                if self._current and node.parent and node.parent.type == "command":
                    self._current.assignments.append(parse_word(self._get_text(node)))
            elif node.type == "heredoc_body":
                if not self.plain:
                    self._nested.append(node)
            elif node.type == "heredoc_end":
                self._end_heredoc(node)
            elif node.child_count or node.type == "program":
                self._require_for_plain(node.type in _GROUP_TYPES)
                stack += reversed(node.children)
            else:
                self._visit_token(node)

    def _find_nested_commands(self, node: Node) -> None:
        """Collects the commands inside `node`: a word, an assignment or a heredoc."""
        check_deadline(self._deadline)
        if node.type in _SUBSTITUTION_TYPES:
            self._current = None
            self._walk_tree(node)
            return
        self._nested += node.named_children
        if node.type in ("expansion", "heredoc_body") and not self._is_quoted(node):
            for line in BACKTICKS.findall(self._get_text(node)):  # tree-sitter misses these.
                self.commands += _LineParser(line.encode(), self._deadline).parse_commands()

    def _is_quoted(self, node: Node) -> bool:
        siblings = node.parent.children if node.type == "heredoc_body" and node.parent else []
        return any(
            other.type == "heredoc_start" and self._get_text(other)[:1] in "'\"\\" for other in siblings
        )

    def _begin_command(self, node: Node) -> None:
        gap = self._source[self._last_token_end : node.start_byte]
        self._require_for_plain(self._pending_operator or _has_newline(gap))
        self._current = Command(operator=self._pending_operator or ";")
        self.commands.append(self._current)
        self._pending_operator = self._pending_redirect = ""

    def _visit_word(self, node: Node) -> None:
        raw_text = self._get_text(node)
        self._remaining_bytes -= len(raw_text)
        if self._remaining_bytes < 0:
            raise TooComplexError
        self._require_for_plain(
            not self._last_token_end or self._source[node.start_byte - 1] in b" \t\n;&|<>"
        )
        self._require_for_plain(
            not (raw_text.isdigit() and self._source.startswith((b"<", b">"), node.end_byte))
        )
        self._advance_past_node(node, may_begin_line=node.type == "command_name")
        is_program = node.type == "command_name" or raw_text.startswith("\n")
        if raw_text.startswith(
            "\n"
        ):  # tree-sitter parses a line that starts with a backslash as an argument.
            self._begin_command(node)
            self.plain, raw_text = False, raw_text.lstrip()
        word = parse_word(raw_text)
        self._require_for_plain(
            word.is_literal and not raw_text.startswith("#") and not (word.from_heredoc and self._heredoc)
        )
        if not word.is_literal:
            self._nested.append(node)
        if is_program:
            self._require_for_plain(not word.glob and "=" not in word.text)
        command = self._ensure_command()
        redirect, self._pending_redirect = self._pending_redirect, ""
        if redirect == "<<<":
            self.plain, command.stdin = False, word.text
        elif redirect:
            if word.text != "/dev/null" and not (redirect == ">&" and word.text in ("1", "2")):
                self.plain = False
                (command.sources if redirect.startswith("<") else command.targets).append(word)
        elif command.words or is_program:
            command.words.append(word)
        else:
            self.plain = False
            command.targets.append(word)

    def _visit_token(self, node: Node) -> None:
        kind = node.type
        self._advance_past_node(node, may_begin_line=kind == "comment")
        if kind in _CONTROL_OPERATORS:
            self._current, self._pending_operator = None, kind
        elif kind in _REDIRECT_OPERATORS:
            self._pending_redirect = kind
        elif kind == "heredoc_start":
            quoted = _DELIMITER.fullmatch(self._get_text(node))
            self._require_for_plain(
                quoted and not self._heredoc and self._source[node.end_byte :][:1] in b" \t\n"
            )
            self._heredoc = quoted[2] if quoted else "", self._ensure_command()
        elif kind == "comment":
            self._require_for_plain(not node.start_byte or self._source[node.start_byte - 1] in b" \t\n")
            self._require_for_plain("\n" not in self._get_text(node))
        elif kind == "file_descriptor":
            self._require_for_plain(
                self._get_text(node) in ("1", "2") and self._source[node.start_byte - 1] in b" \t"
            )
        elif kind not in ("<<", "<<-"):
            self.plain, self._current = False, None

    def _end_heredoc(self, node: Node) -> None:
        """bash ends a heredoc at the first line that is the delimiter, and nowhere else."""
        delimiter, command = self._heredoc or ("", Command())
        rest, *lines = self._source[self._last_token_end : node.end_byte].decode(errors="replace").split("\n")
        command.stdin = "\n".join(lines[:-1])
        self._require_for_plain(delimiter and not rest.strip(" \t") and lines[-1:] == [delimiter])
        self._require_for_plain(all(line.strip() != delimiter for line in lines[:-1]))
        self._require_for_plain(self._source[node.end_byte : node.end_byte + 1] in b"\n")
        self._heredoc, self._last_token_end = None, node.end_byte

    def _advance_past_node(self, node: Node, *, may_begin_line: bool) -> None:
        if self.plain:
            gap = self._source[self._last_token_end : node.start_byte]
            self._require_for_plain(_GAP.fullmatch(gap))
            self._require_for_plain(not _has_newline(gap) or (may_begin_line and not self._heredoc))
        self._last_token_end = node.end_byte

    def _ensure_command(self) -> Command:
        if self._current is None:
            self.plain, self._current = False, Command()
            self.commands.append(self._current)
        return self._current

    def _require_for_plain(self, condition: object) -> None:
        self.plain = self.plain and bool(condition)

    def _get_text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")


def _has_newline(gap: bytes) -> bool:
    return b"\n" in gap.replace(b"\\\n", b"")
