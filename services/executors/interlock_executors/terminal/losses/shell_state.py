"""A shell's working directory and variables, and the builtins that change them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from interlock_executors.terminal.losses.collector import LossCollector
from interlock_executors.terminal.losses.coverage import is_within
from interlock_executors.terminal.losses.expansion import MATCHES_DOTFILES
from interlock_executors.terminal.losses.invocation import UNKNOWN, Invocation

BUILTINS = frozenset(
    {"cd", "pushd", "popd", "exit", "read", "mapfile", "readarray", "getopts", "shift", "set", "shopt"}
    | {"source", "."}
)
_MAX_STATES = 8
_PREVIOUS_DIRECTORY = "OLDPWD"
_DIRECTORY_STACK = "(directory stack)"  # No variable can have this name.


@dataclass(frozen=True)
class ShellState:
    """One state that the shell may be in. A variable that is missing from `variables` is unknown."""

    directory: str
    variables: dict[str, str]

    def assign_variables(self, values: Mapping[str, str]) -> "ShellState":
        """Returns this state with `values` assigned."""
        return replace(self, variables={**self.variables, **values})


def merge_states(states: Iterable[ShellState]) -> list[ShellState]:
    """Returns the distinct `states`. Too many become one, in which their differences are unknown."""
    distinct: list[ShellState] = []
    for state in states:
        if not any(_includes_state(other, state) for other in distinct):
            distinct.append(state)
    if len(distinct) <= _MAX_STATES:
        return distinct
    names = {name for state in distinct for name in state.variables}
    variables = {
        name: _get_common(state.variables.get(name, UNKNOWN) for state in distinct) for name in names
    }
    return [ShellState(_get_common(state.directory for state in distinct), variables)]


def bind_parameters(state: ShellState, parameters: Sequence[str]) -> ShellState:
    """Returns `state` with `parameters` as `$0`, `$1` and so on. With none, they are all unknown."""
    variables = {
        name: value for name, value in state.variables.items() if not (name.isdigit() or name == "@")
    }
    variables |= {str(index): value for index, value in enumerate(parameters)}
    if parameters:
        variables["@"] = "\n".join(parameters[1:])
    return replace(state, variables=variables)


def run_builtin(
    call: Invocation, state: ShellState, collector: LossCollector
) -> tuple[list[ShellState], list[ShellState]]:
    """Returns the states in which `call`, which is one of BUILTINS, can succeed and fail."""
    if call.program == "exit":
        return [], []
    if call.program in ("cd", "pushd", "popd"):
        return _change_directory(call, state, collector)
    if call.program == "shopt":
        state = state.assign_variables({MATCHES_DOTFILES: UNKNOWN})
    elif call.program in ("shift", "set"):
        if call.program == "shift" or "--" in call.arguments or not "".join(call.arguments).startswith("-"):
            state = bind_parameters(state, [])
    elif call.program in ("source", "."):
        state = state.assign_variables(dict.fromkeys(state.variables.keys() - {"HOME", "TMPDIR"}, UNKNOWN))
    else:
        state = state.assign_variables(dict.fromkeys(call.arguments, UNKNOWN))
    return [state], [state]


def _change_directory(
    call: Invocation, state: ShellState, collector: LossCollector
) -> tuple[list[ShellState], list[ShellState]]:
    arguments, stack = call.parse_arguments(), state.variables.get(_DIRECTORY_STACK, UNKNOWN)
    target, *extra_operands = arguments.operands or [call.variables.get("HOME", UNKNOWN)]
    if call.program == "popd":
        stack, _, target = stack.rpartition("\0")
    elif call.program == "pushd":
        stack = f"{stack}\0{state.directory}"
    if target == "-":
        target = state.variables.get(_PREVIOUS_DIRECTORY, UNKNOWN)
    path = call.get_path(target)
    if UNKNOWN in path or extra_operands or not (target or arguments.operands) or "CDPATH" in call.variables:
        path = UNKNOWN
    else:
        path = os.path.realpath(path) if arguments.has_option("-P") else os.path.normpath(path)
    variables = state.variables | {_PREVIOUS_DIRECTORY: state.directory, _DIRECTORY_STACK: stack}
    # If it fails, the commands after a `;` run in the old directory.
    can_fail = not (os.path.isdir(path) and os.access(path, os.X_OK)) or any(
        is_within(os.path.realpath(path), removed) for removed in collector.removed_paths
    )
    return [ShellState(path, variables)], [state] if can_fail else []


def _includes_state(general: ShellState, specific: ShellState) -> bool:
    return (
        general.directory in (UNKNOWN, specific.directory)
        and general.variables.keys() >= specific.variables.keys()
        and all(value in (UNKNOWN, specific.variables.get(name)) for name, value in general.variables.items())
    )


def _get_common(values: Iterable[str]) -> str:
    first, *others = set(values)
    return UNKNOWN if others else first
