"""Finds a policy, and reads it with the presets that it extends."""

from collections.abc import Iterable
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import expand_user
from interlock.v1.policy_pb2 import WorkspacePolicy
from interlock_common.config.toml import parse_toml, validate_document
from interlock_common.workspace.paths import WORKSPACE_POLICY
from interlock_guarded_action.policy.evaluator import Policy
from interlock_guarded_action.policy.schema import PolicyText
from interlock_guarded_action.policy.validation import iter_problems

_PRESETS = {path.stem: path for path in Path(__file__).with_name("presets").glob("*.toml")}
_BASE_PRESET = _PRESETS["review"]


def resolve_policy_path(setting: str | None, home: Path) -> Path:
    """Returns the preset or file that `setting` names. The default is policy.toml in `home`, or review."""
    if setting is None:
        home_policy = home / "policy.toml"
        return home_policy if home_policy.is_symlink() or home_policy.exists() else _BASE_PRESET
    path = _PRESETS.get(setting.lower()) or expand_user(setting).absolute()
    if not path.exists():
        raise RequestError(
            Reason.NOT_FOUND, f"The policy {setting} is neither review, flow, record nor a file."
        )
    return path


def resolve_replicated_path(name: str, *, preset: bool) -> Path:
    """Returns the path under which to load the policy `name` that another replica stored."""
    return resolve_policy_path(Path(name).stem, Path()) if preset else Path(name)


def is_preset(path: Path) -> bool:
    """Returns whether `path` is one of the packaged presets."""
    return path in _PRESETS.values()


def read_policy(path: Path) -> bytes:
    """Returns the content of `path`. Raises INVALID_REQUEST if it can't be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise RequestError(Reason.INVALID_REQUEST, f"{path.name} can't be read: {error.strerror}.") from None


def load_policy(path: Path, content: bytes | None = None) -> Policy:
    """Parses and validates the operator's policy from `content`, or else from `path`."""
    texts, base = [_parse_policy(read_policy(path) if content is None else content, path.name)], path
    while base != _BASE_PRESET:
        base = _PRESETS[texts[0].extends]
        texts.insert(0, _parse_policy(read_policy(base), base.name))
    preset = is_preset(path)
    return _build_validated_policy(
        path.stem if preset else path.name, texts, only_tightens=False, preset=preset
    )


def load_workspace_policy(content: bytes) -> Policy:
    """Parses and validates a workspace's policy, which may only ask or deny."""
    return _build_validated_policy(
        WORKSPACE_POLICY, [_parse_policy(content, WORKSPACE_POLICY)], only_tightens=True
    )


def load_workspace_policies(files: Iterable[WorkspacePolicy]) -> tuple[list[Policy], str]:
    """Returns the valid policies in `files`, and the last error message, if any."""
    loaded, problem = [], ""
    for file in files:
        problem = file.problem or problem
        try:
            loaded.append(load_workspace_policy(file.content))
        except InterlockError as error:
            problem = error.message
    return loaded, problem


def _parse_policy(content: bytes, name: str) -> PolicyText:
    return validate_document(PolicyText, parse_toml(content, name), name)


def _build_validated_policy(
    name: str, texts: list[PolicyText], *, only_tightens: bool, preset: bool = False
) -> Policy:
    try:
        policy = Policy(name, texts, only_tightens=only_tightens, is_preset=preset)
    except ValueError as error:  # Each pattern is valid, but together they exceed a limit.
        raise RequestError(Reason.INVALID_REQUEST, f"{name}: {error}.") from None
    if problem_messages := list(iter_problems(texts[-1], texts[:-1], only_tightens=only_tightens)):
        raise RequestError(Reason.INVALID_REQUEST, f"{name}: {'; '.join(problem_messages)}.")
    return policy
