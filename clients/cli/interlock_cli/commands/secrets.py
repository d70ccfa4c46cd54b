"""Creates a team's secrets: a signing key, a small CA, and a certificate for the servers' names."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.home import expand_user
from interlock_cli.options import parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out
from interlock_common.auth.signing_keys import KEY_FILE, SigningKeys
from interlock_common.durable_io import write_private_file
from interlock_host.admin.certificates import (
    LOOPBACK_NAMES,
    CertificateAuthority,
    ensure_private_key,
    list_certificate_names,
    parse_general_name,
    read_certificate,
)

_CA_FILE, _CA_KEY_FILE, _CERTIFICATE_FILE, _SERVER_KEY_FILE = "ca.pem", "ca.key", "server.pem", "server.key"
_FILES = (KEY_FILE, _CA_FILE, _CA_KEY_FILE, _CERTIFICATE_FILE, _SERVER_KEY_FILE)


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock secrets` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(required=True, metavar="create")
    create = subparsers.add_parser("create", help="create the missing files, and overwrite none")
    create.add_argument("destination", metavar="DIR", type=parse_nonempty, help="a dedicated directory")
    create.add_argument(
        "names", metavar="NAME", nargs="+", type=parse_nonempty, help="a server's host name or IP address"
    )
    create.set_defaults(run=_create_secrets)


def _create_secrets(args: Namespace) -> ExitCode:
    directory = expand_user(args.destination).absolute()
    names = list(
        dict.fromkeys(str(parse_general_name(name).value) for name in (*args.names, *LOOPBACK_NAMES))
    )
    existing = {name for name in _FILES if (directory / name).exists()}
    if _CERTIFICATE_FILE in existing:
        _check_existing_certificate(directory, existing, names)
    else:
        _issue_certificate(directory, existing, names)
    if KEY_FILE not in existing:
        SigningKeys.generate_keys().write(directory / KEY_FILE, replace=False)
    created = [name for name in _FILES if name not in existing and (directory / name).exists()]
    if args.json:
        out.write_json({"folder": str(directory), "made": created})
    else:
        _print_instructions(directory, created)
    return ExitCode.SUCCESS


def _check_existing_certificate(directory: Path, existing: set[str], names: list[str]) -> None:
    remedy = f"Delete {_CERTIFICATE_FILE} and run this again with every name."
    if missing_files := sorted({_CA_FILE, _SERVER_KEY_FILE} - existing):
        raise RequestError(
            Reason.NOT_FOUND,
            f"{_CERTIFICATE_FILE} is there without {format_truncated_list(missing_files)}. {remedy}",
        )
    covered = list_certificate_names(read_certificate(directory / _CERTIFICATE_FILE))
    if missing_names := [name for name in names if name not in covered]:
        raise RequestError(
            Reason.ALREADY_EXISTS,
            f"{_CERTIFICATE_FILE} exists, but is not for {format_truncated_list(missing_names)}. {remedy}",
        )


def _issue_certificate(directory: Path, existing: set[str], names: list[str]) -> None:
    if _CA_FILE in existing and _CA_KEY_FILE not in existing:
        raise RequestError(
            Reason.NOT_FOUND, f"A new certificate needs {_CA_KEY_FILE}. Put it back beside {_CA_FILE}."
        )
    authority = CertificateAuthority.from_key_file(directory / _CA_KEY_FILE)
    write_private_file(directory / _CA_FILE, authority.create_root_certificate(), replace=False)
    if read_certificate(directory / _CA_FILE).public_key() != authority.key.public_key():
        raise RequestError(Reason.INVALID_REQUEST, f"{_CA_KEY_FILE} is not the key of {_CA_FILE}.")
    write_private_file(
        directory / _CERTIFICATE_FILE,
        authority.issue_certificate(ensure_private_key(directory / _SERVER_KEY_FILE), names),
        replace=False,
    )


def _print_instructions(directory: Path, created: list[str]) -> None:
    def format_setting(name: str, file: str) -> str:
        return f"  {name} = {json.dumps(str(directory / file), ensure_ascii=False)}"

    out.write_line(
        f"Made {', '.join(created)} in {directory}."
        if created
        else f"{directory} has them all. Nothing changed."
    )
    out.write_line()
    out.write_line(f"Give each server all but {_CA_KEY_FILE}, with this in its settings.toml:")
    out.write_line(format_setting("signing_key", KEY_FILE))
    out.write_line("  [tls]")
    for name, file in (("certificate", _CERTIFICATE_FILE), ("key", _SERVER_KEY_FILE), ("ca", _CA_FILE)):
        out.write_line(format_setting(name, file))
    out.write_line()
    out.write_line(f"Give clients on other machines only {_CA_FILE}, and name it in INTERLOCK_CA.")
