"""Changes the key that signs tokens. Running servers reload it, and no subcommand needs a server."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.home import OPERATOR_TOKEN_FILE, find_home
from interlock_cli.connection import require_reviewer
from interlock_cli.options import parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out
from interlock_common.auth.agent_tokens import renew_agent_tokens
from interlock_common.auth.signing_keys import KEY_FILE, SigningKeys, compute_key_id, find_key_path
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.database import is_postgres
from interlock_common.durable_io import try_lock_file
from interlock_host.admin.config_loader import load_settings
from interlock_host.admin.token_renewal import renew_home_tokens

_STATE_DESCRIPTIONS = {
    "signing": "signs new tokens",
    "next": "accepted, and will sign after the next rotation",
    "old": "its tokens are valid until it is retired",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock key` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(required=True, metavar="rotate|list|retire")
    rotate = subparsers.add_parser("rotate", help="sign with a new key; a team's takes two runs")
    rotate.set_defaults(run=_rotate_key)
    subparsers.add_parser("list", help="list the keys by id").set_defaults(run=_list_keys)
    retire = subparsers.add_parser("retire", help="invalidate every token that a key signed")
    retire.add_argument("id", metavar="ID", type=parse_nonempty)
    retire.set_defaults(run=_retire_key)


def _list_keys(args: Namespace) -> ExitCode:
    return _report_keys(args, SigningKeys.read(find_key_path(find_home())))


def _rotate_key(args: Namespace) -> ExitCode:
    home = find_home()
    with _lock_keys(home) as (path, keys):
        is_shared = _is_shared(home, path)
        if is_shared and not keys.next:  # Other machines need the key before it signs.
            keys.with_next_key().write(path)
            advice = f"Copy {path} to every machine, then run `interlock key rotate` again."
            return _report_keys(args, SigningKeys.read(path), advice)
        keys.promote_next_key().write(path)
        _renew_tokens(home)
    copy_hint = f"Copy {path} to every machine. " if is_shared else ""
    retire_command = f"`interlock key retire {compute_key_id(keys.signing)}`"
    return _report_keys(
        args,
        SigningKeys.read(path),
        f"{copy_hint}Replace the tokens that you handed out, then run {retire_command}.",
    )


def _retire_key(args: Namespace) -> ExitCode:
    home = find_home()
    with _lock_keys(home) as (path, keys):
        is_shared = _is_shared(home, path)
        remaining_keys = keys.remove_key(args.id.lower())
        _renew_tokens(home)  # Renew while the old key can still verify the tokens.
        remaining_keys.write(path)
    return _report_keys(args, remaining_keys, f"Copy {path} to every machine." if is_shared else "")


@contextmanager
def _lock_keys(home: Path) -> Iterator[tuple[Path, SigningKeys]]:
    path = find_key_path(home)
    SigningKeys.read(path)  # Raises if the home has no key, so that none is created.
    require_reviewer(home)
    if (lock := try_lock_file(path.resolve().parent, os.O_RDONLY)) is None:
        raise RequestError(Reason.IN_USE, "Another command is changing the keys. Try again.")
    try:
        yield path, SigningKeys.read(path)
    finally:
        os.close(lock)


def _is_shared(home: Path, path: Path) -> bool:
    return path != home / KEY_FILE or is_postgres(load_settings(home).database)


def _renew_tokens(home: Path) -> None:
    renew = renew_home_tokens if (home / OPERATOR_TOKEN_FILE).exists() else renew_agent_tokens
    renew(home, TokenAuthority(home))


def _report_keys(args: Namespace, keys: SigningKeys, advice: str = "") -> ExitCode:
    states = {compute_key_id(secret): state for secret, state in keys.get_states().items()}
    if args.json:
        out.write_json({"keys": [{"id": key_id, "state": state} for key_id, state in states.items()]})
    else:
        out.write_table(
            [
                ((key_id, "cyan"), state, (_STATE_DESCRIPTIONS[state], "dim"))
                for key_id, state in states.items()
            ]
        )
        if advice:
            out.write_line(advice)
    return ExitCode.SUCCESS
