"""Follows a script's control flow without running it, to know each command's directory and variables."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tree_sitter import Node

from interlock_common.shell.parser import BACKTICKS, check_deadline, parse_tree
from interlock_executors.terminal.losses.collector import LossCollector
from interlock_executors.terminal.losses.dispatcher import Dispatcher
from interlock_executors.terminal.losses.expansion import Expander, get_text
from interlock_executors.terminal.losses.invocation import UNKNOWN, Invocation, Output, get_unknown_output
from interlock_executors.terminal.losses.outputs import predict_output
from interlock_executors.terminal.losses.shell_state import (
    BUILTINS,
    ShellState,
    bind_parameters,
    merge_states,
    run_builtin,
)

_MAX_ITERATIONS = 2000
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_SEQUENCES = ("program", "compound_statement", "do_group", "variable_assignments", "declaration_command")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_WRITE_OPERATORS = (">", ">>", ">|", "&>", "&>>", ">&")

UNPARSED_LINE = "a line that can't be parsed"


class Outcome(NamedTuple):
    """The states in which a statement can succeed and fail, and what it prints."""

    succeeded: list[ShellState]
    failed: list[ShellState]
    output: Output = get_unknown_output

    @property
    def states(self) -> list[ShellState]:
        """The states after the statement, whatever its exit code."""
        return merge_states([*self.succeeded, *self.failed])


class Interpreter:
    """Visits every command that a script may run, and gives it to a `Dispatcher`."""

    def __init__(self, collector: LossCollector) -> None:
        self._collector = collector
        self._deadline = collector.analyzer.deadline
        self._dispatcher = Dispatcher(collector, self._run_child_shell)
        self._functions: dict[str, Node] = {}
        self._traps: list[tuple[str, ShellState]] = []

    def run_script(self, script: str, state: ShellState) -> Outcome:
        """Records the losses of `script`, started in `state`."""
        # tree-sitter neither joins a word across lines nor starts a command at a backslash.
        source = re.sub(r"(?m)^([ \t]*)\\(?=\w)", r"\1", script.replace("\\\n", ""))
        root = parse_tree(source.encode(errors="replace"), self._deadline).root_node
        words = re.findall(r"[\w.-]+|>", script) if root.has_error else []
        if any(word == ">" or self._dispatcher.is_relevant([word]) for word in words):
            self._collector.losses.unresolved_programs.add(UNPARSED_LINE)
        return self._run_node(root, [state], get_unknown_output)

    def run_shell(self, script: str, state: ShellState) -> None:
        """Records the losses of a shell that runs `script`, and then its traps."""
        outer_traps, self._traps = self._traps, []
        final_states = self.run_script(script, state).states
        traps, self._traps = self._traps, outer_traps
        for trap, trap_state in traps:
            for exit_state in merge_states([trap_state, *final_states]):
                self.run_script(trap, exit_state)

    def _run_child_shell(self, script: str, call: Invocation) -> None:
        # Whether a variable was exported is not tracked, and an unexported one is empty in the child.
        inherited = {name: value for name, value in call.variables.items() if name in ("HOME", "TMPDIR")}
        self.run_shell(script, bind_parameters(ShellState(call.directory, inherited), call.arguments))

    def _run_node(
        self, node: Node, states: list[ShellState], stdin: Output, redirects: Sequence[Node] = ()
    ) -> Outcome:
        """tree-sitter attaches `redirects` to a whole list or pipeline, and bash to its last command."""
        check_deadline(self._deadline)
        children = [child for child in node.named_children if child.type != "comment"]
        if node.type == "redirected_statement":
            return self._run_redirected(node, states, stdin, redirects)
        if node.type == "list" and len(children) == 2:
            left = self._run_node(children[0], states, stdin)
            is_conjunction = any(child.type == "&&" for child in node.children)
            right = self._run_node(
                children[1], left.succeeded if is_conjunction else left.failed, stdin, redirects
            )
            return _join_outcomes(left, right, is_conjunction)
        if node.type == "pipeline":
            for child in children:
                stdin = self._run_node(
                    child, states, stdin, redirects if child == children[-1] else ()
                ).output
            return Outcome(states, states, stdin)
        if node.type == "command":
            return _combine_outcomes([self._run_command(node, state, stdin, redirects) for state in states])
        for state in states if redirects else ():
            stdin = self._apply_redirects(redirects, self._create_expander(redirects, state), stdin)
        return self._run_compound(node, children, states, stdin)

    def _run_compound(
        self, node: Node, children: list[Node], states: list[ShellState], stdin: Output
    ) -> Outcome:
        if node.type in _SEQUENCES:
            return self._run_sequence(children, states, stdin)
        if node.type in ("subshell", *_SUBSTITUTIONS):
            return Outcome(states, states, self._run_sequence(children, states, stdin).output)
        if node.type == "variable_assignment":
            states = [
                _apply_assignment(node, state, self._create_expander([node], state)) for state in states
            ]
        elif node.type == "unset_command":
            states = [state.assign_variables(dict.fromkeys(map(get_text, children), "")) for state in states]
        elif node.type == "function_definition" and len(children) >= 2:
            self._functions[get_text(children[0])] = children[1]
        elif node.type == "for_statement":
            states = merge_states(
                after for state in states for after in self._run_for_loop(node, state, stdin)
            )
        elif node.type in ("while_statement", "c_style_for_statement"):
            states = self._run_while(children, states, stdin)
        elif node.type in _REDIRECTS:
            for state in states:
                self._apply_redirects([node], self._create_expander([node], state), stdin)
        else:  # Any part of a conditional may run or be skipped.
            for child in children:
                states = merge_states([*states, *self._run_node(child, states, stdin).states])
        return Outcome(states, states)

    def _run_sequence(self, statements: list[Node], states: list[ShellState], stdin: Output) -> Outcome:
        outcome = Outcome(states, [])
        for statement in statements:
            states = outcome.states
            outcome = self._run_node(statement, states, stdin)
            if statement.next_sibling and statement.next_sibling.type == "&":
                outcome = Outcome(states, [])
        return outcome if len(statements) == 1 else outcome._replace(output=get_unknown_output)

    def _run_redirected(
        self, node: Node, states: list[ShellState], stdin: Output, outer_redirects: Sequence[Node]
    ) -> Outcome:
        redirects = [child for child in node.named_children if child.type in _REDIRECTS]
        body = node.child_by_field_name("body")
        if body is None:
            return self._run_sequence([*redirects, *outer_redirects], states, stdin)
        outcome = self._run_node(body, states, stdin, [*redirects, *outer_redirects])
        # What follows a heredoc's delimiter on its line is a child of the heredoc.
        for redirect in redirects:
            for child in redirect.named_children:
                if child.type == "pipeline" or child == redirect.child_by_field_name("right"):
                    following = self._run_node(child, outcome.states, outcome.output)
                    outcome = Outcome(following.states, outcome.states)
        return outcome

    def _run_for_loop(self, node: Node, state: ShellState, stdin: Output) -> list[ShellState]:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable is None or body is None:
            return [state]
        words = node.children_by_field_name("value")
        values = _expand_words(words, self._create_expander(words, state))
        if not words or len(values) > _MAX_ITERATIONS or any(UNKNOWN in value for value in values):
            return self._run_while([body], [state.assign_variables({get_text(variable): UNKNOWN})], stdin)
        states, exit_states = [state], [state]
        for value in values:
            states = self._run_node(
                body,
                [current_state.assign_variables({get_text(variable): value}) for current_state in states],
                stdin,
            ).states
            exit_states = merge_states([*exit_states, *states])  # Any iteration may `break`.
        return exit_states

    def _run_while(self, statements: list[Node], states: list[ShellState], stdin: Output) -> list[ShellState]:
        """Repeats the loop until it reaches no new state. `merge_states` bounds how many there are."""
        reader = re.fullmatch(r"(?:IFS=\S* )?read(?: -r| -d ?\S+)* (\w+)", get_text(statements[0]))
        if reader and len(statements) == 2 and UNKNOWN not in (text := stdin()):
            for line in filter(None, text.split("\n")):
                assigned = [state.assign_variables({reader[1]: line}) for state in states]
                after = self._run_node(statements[1], assigned, get_unknown_output).states
                states = merge_states(
                    state.assign_variables({reader[1]: UNKNOWN}) for state in (*states, *after)
                )
            return states
        while True:
            after = merge_states([*states, *self._run_sequence(statements, states, stdin).states])
            if after == states:
                return states
            states = after

    def _run_command(self, node: Node, state: ShellState, stdin: Output, outer: Sequence[Node]) -> Outcome:
        redirects = [*(child for child in node.named_children if child.type in _REDIRECTS), *outer]
        expander = self._create_expander([*node.named_children, *outer], state)
        stdin = self._apply_redirects(redirects, expander, stdin)
        word_nodes, environment = [], state
        for child in node.named_children:
            if child.type == "variable_assignment":
                environment = _apply_assignment(child, environment, expander)
            elif child.type not in _REDIRECTS:
                word_nodes.append(child.named_children[0] if child.type == "command_name" else child)
        for redirect in redirects:  # tree-sitter takes the arguments after a redirection for more targets.
            word_nodes += redirect.children_by_field_name("destination")[1:]
            word_nodes += redirect.children_by_field_name("argument")
        leading = _expand_words(word_nodes[:1], expander)
        # These run the rest as a command of this shell, and so may `$SUDO`.
        while len(word_nodes) > 1 and leading in ([], [UNKNOWN], ["builtin"], ["command"], ["time"]):
            if get_text(word_nodes[1]).startswith("-"):
                break
            word_nodes.pop(0)
            leading = _expand_words(word_nodes[:1], expander)
        if not leading or not leading[0]:
            return Outcome([environment], [environment])

        @cache
        def get_call() -> Invocation:
            arguments = [*leading[1:], *_expand_words(word_nodes[1:], expander)]
            return Invocation(leading[0], arguments, state.directory, stdin, environment.variables)

        if leading[0] in self._functions:
            called = bind_parameters(environment, [UNKNOWN, *get_call().arguments])
            after = self._run_node(self._functions[leading[0]], [called], stdin).states
            # An assignment in the function may have been local.
            states = merge_states([state, *(bind_parameters(function_state, []) for function_state in after)])
            return Outcome(states, states)
        if leading[0] in ("eval", "trap"):
            arguments = get_call().arguments
            if leading[0] == "eval":
                return self.run_script(" ".join(arguments), environment)
            self._traps.append(("".join(arguments[:1]), state))
        elif leading[0] in BUILTINS:
            return Outcome(*run_builtin(get_call(), state, self._collector))
        elif self._dispatcher.is_relevant([*leading, *map(get_text, word_nodes[1:2])]):
            self._dispatcher.dispatch_command([leading[0], *get_call().arguments], get_call())
        return Outcome([state], [state], cache(lambda: predict_output(get_call(), self._collector)))

    def _apply_redirects(self, redirects: Iterable[Node], expander: Expander, stdin: Output) -> Output:
        """Records the files that `redirects` write, and returns the standard input after them."""
        for redirect in redirects:
            operator = next((child.type for child in redirect.children if not child.is_named), "")
            if redirect.type != "file_redirect":
                text = _read_here_document(redirect, expander)
                nested = [child for child in redirect.named_children if child.type in _REDIRECTS]
                stdin = self._apply_redirects(nested, expander, text.__str__)
            elif operator not in _WRITE_OPERATORS:
                stdin = get_unknown_output
            else:
                for name in _expand_words(redirect.children_by_field_name("destination")[:1], expander):
                    if not (operator == ">&" and re.fullmatch(r"\d*-?", name)):
                        with self._dispatcher.catch_unresolved("a redirection"):
                            self._collector.record_write(os.path.join(expander.directory, name))
        return stdin

    def _create_expander(self, nodes: Iterable[Node], state: ShellState) -> Expander:
        """Also visits the commands that are substituted in `nodes`, whether or not their output is needed."""
        outputs: dict[int, Output] = {}
        for node in _find_substitutions(nodes):
            if node.type in _SUBSTITUTIONS:
                outputs[node.id] = self._run_node(node, [state], get_unknown_output).output
            else:
                for script in BACKTICKS.findall(get_text(node)):
                    self.run_script(script, state)
        return Expander(
            state.directory,
            state.variables,
            lambda node: outputs.get(node.id, get_unknown_output)(),
            self._deadline,
        )


def _find_substitutions(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yields the outermost substitutions, and the nodes in which tree-sitter misses backticks."""
    for node in nodes:
        if node.type in _SUBSTITUTIONS:
            yield node
        elif node.type == "heredoc_redirect":
            start = next((get_text(child) for child in node.children if child.type == "heredoc_start"), "")
            expanded = _REDIRECTS if re.search(r"""['"\\]""", start) else (*_REDIRECTS, "heredoc_body")
            yield from _find_substitutions(child for child in node.children if child.type in expanded)
        else:
            if node.type in ("expansion", "heredoc_body"):
                yield node
            yield from _find_substitutions(node.named_children)


def _read_here_document(redirect: Node, expander: Expander) -> str:
    if redirect.type == "herestring_redirect":
        return "".join(map(expander.expand_value, redirect.named_children[-1:]))
    return "".join(get_text(child) for child in redirect.children if child.type == "heredoc_body")


def _expand_words(nodes: Iterable[Node], expander: Expander) -> list[str]:
    return [word for node in nodes for word in expander.expand_word(node)]


def _apply_assignment(node: Node, state: ShellState, expander: Expander) -> ShellState:
    name, value = get_text(node.children[0]), node.child_by_field_name("value")
    if node.children[0].type != "variable_name" or node.children[1].type != "=":  # An element, or `+=`.
        return state.assign_variables({name.partition("[")[0]: UNKNOWN})
    return state.assign_variables({name: expander.expand_value(value) if value else ""})


def _join_outcomes(left: Outcome, right: Outcome, is_conjunction: bool) -> Outcome:
    if is_conjunction:
        return Outcome(right.succeeded, merge_states([*left.failed, *right.failed]))
    return Outcome(merge_states([*left.succeeded, *right.succeeded]), right.failed)


def _combine_outcomes(outcomes: list[Outcome]) -> Outcome:
    """Merges the outcomes of one command in each of its possible states."""
    return Outcome(
        merge_states(state for outcome in outcomes for state in outcome.succeeded),
        merge_states(state for outcome in outcomes for state in outcome.failed),
        lambda: "\n".join(dict.fromkeys(outcome.output() for outcome in outcomes)),
    )
