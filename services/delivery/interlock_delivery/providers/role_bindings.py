"""Reads `.interlock/roles.toml`, which binds each role to an exact provider, version and model."""

import json
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from interlock.errors import InterlockError, format_truncated_list, truncate_utf8
from interlock.v1.provider_pb2 import Binding, Provider
from interlock_common.config.toml import parse_toml, validate_document
from interlock_common.config.types import Section

ROLES_FILE = ".interlock/roles.toml"
_MAX_FILE_BYTES = 2**20
_MAX_CAUSE_BYTES = 300  # Leaves space in the error message for the advice.


def _validate_string(value: object) -> object:
    if not isinstance(value, str):
        raise ValueError("put it in quotes")
    if not value.strip():
        raise ValueError("it is empty, and there is no default")
    return value.strip()


_Name = Annotated[str, BeforeValidator(_validate_string), Field(max_length=200)]


class _RoleTable(Section):
    """One `[roles.NAME]` table."""

    provider: _Name
    version: _Name
    model: _Name


class _RolesDocument(Section):
    """The schema of roles.toml."""

    roles: dict[str, _RoleTable] = Field(default_factory=dict)


class UnboundRolesError(Exception):
    """roles.toml is missing or invalid, or does not bind `roles`."""

    def __init__(self, cause: str, roles: Sequence[str]) -> None:
        super().__init__(cause)
        self.roles = roles


def read_bindings(worktree: Path, roles: Sequence[str]) -> list[Binding]:
    """Returns the bindings for `roles`, ignoring any others in the file. Blocks."""
    try:
        tables = validate_document(
            _RolesDocument, parse_toml(_read_regular_file(worktree / ROLES_FILE), ROLES_FILE), ROLES_FILE
        ).roles
    except FileNotFoundError:
        raise UnboundRolesError(f"The worktree has no {ROLES_FILE}.", roles) from None
    except OSError as error:
        raise UnboundRolesError(f"{ROLES_FILE} can't be read: {error.strerror}.", roles) from None
    except InterlockError as error:
        raise UnboundRolesError(error.message, roles) from None
    if missing := [role for role in roles if role not in tables]:
        raise UnboundRolesError(f"{ROLES_FILE} doesn't bind {format_truncated_list(missing)}.", missing)
    return [Binding(role=role, **tables[role].model_dump()) for role in roles]


def format_binding_advice(error: UnboundRolesError, providers: Sequence[Provider]) -> str:
    """Returns the cause of `error`, with an example table built from the available `providers`."""
    cause = truncate_utf8(str(error), _MAX_CAUSE_BYTES)
    usable = [provider for provider in providers if provider.available]
    if not usable:
        remedy = "`interlock providers` says why" if providers else "add [providers.NAME] to the settings"
        return f"{cause} No provider is available to bind a role to: {remedy}."
    first = usable[0]
    values = {"provider": first.name, "version": first.version, "model": first.models[0]}
    lines = [
        f"{cause} Write a table like the one below for {format_truncated_list(error.roles)}.",
        "",
        f"[roles.{error.roles[0]}]",
    ]
    lines += [f"{key} = {json.dumps(value)}" for key, value in values.items()]
    lines += ["", "`interlock providers` lists all the choices:"]
    return "\n".join(
        lines
        + [
            f"{provider.name} {provider.version}: {format_truncated_list(provider.models, 3)}"
            for provider in usable
        ]
    )


def _read_regular_file(path: Path) -> bytes:
    # O_NONBLOCK, because opening a FIFO would block.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        file_stat = os.fstat(file.fileno())
        if not stat.S_ISREG(file_stat.st_mode) or file_stat.st_size > _MAX_FILE_BYTES:
            raise OSError(0, "it is not a regular file of at most 1 MiB")
        return file.read()
