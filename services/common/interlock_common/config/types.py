"""The value types of configuration files, each with its validator."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, PlainSerializer

from interlock.units import format_duration, parse_duration

_HOST_AND_PORT = re.compile(r"(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?", re.ASCII)
_MAX_PORT = 65535
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _match_address(text: str) -> re.Match[str] | None:
    """Matches `text` as HOST or HOST:PORT, or returns None."""
    match = _HOST_AND_PORT.fullmatch(text)
    return match if match and int(match["port"] or 0) <= _MAX_PORT else None


def validate_address(address: str) -> str:
    """Returns `address`. Raises ValueError unless it is HOST:PORT."""
    match = _match_address(address)
    if not (match and match["port"]):
        raise ValueError(f"{address!r} is not HOST:PORT")
    return address


def _validate_size(value: object) -> str:
    """Pydantic stops at the first character that it can't read, so "1,5GiB" would be one byte."""
    if not re.fullmatch(r"\d+(\.\d+)? *[A-Za-z]*", text := str(value).strip()):
        raise ValueError(f"{text!r} is not a size such as 512KiB, 64MiB or 1.5GB")
    return text


def validate_host_path(path: str) -> str:
    """Returns `path`. Raises ValueError unless it starts with / or ~/ and has no NUL."""
    if not path.startswith(("/", "~/")) or "\0" in path:
        raise ValueError(f"{path!r} is not a path that starts with / or ~/")
    return path


def _validate_arguments(value: object) -> object:
    if not isinstance(value, list) or value[:1] == [""] or any("\0" in str(word) for word in value):
        raise ValueError('write a program and its arguments as a list, such as ["notify-send", "Interlock"]')
    return value


def _validate_patterns(patterns: list[str]) -> list[str]:
    from interlock_common.workspace.patterns import PathMatcher  # Deferred, for the CLI's start-up time.

    PathMatcher(patterns, match_aliases=False)
    return patterns


def _validate_machine_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name.strip()):
        raise ValueError("a machine's name has up to 64 letters, digits and characters of `_.-`")
    return name.strip()


def _validate_advertised_address(text: str) -> str:
    match = _match_address(text.strip().lower())
    if not match or int(match["port"] or 1) == 0:
        raise ValueError(f"{text!r} is not HOST or HOST:PORT")
    return match[0]


def _normalize_origin(text: str) -> str:
    """Returns `text` as a browser serializes it: lower case, with no final slash or default port."""
    scheme, _, address = text.strip().lower().removesuffix("/").partition("://")
    if scheme not in _DEFAULT_PORTS or not _match_address(address):
        raise ValueError(f"{text!r} is not an origin such as http://localhost:5173")
    return f"{scheme}://{address.removesuffix(_DEFAULT_PORTS[scheme])}"


def _parse_url_host(url: str, example: str) -> str:
    match = re.fullmatch(r"https?://([^/]+)(/[\w./-]*)?", url, re.ASCII)
    if not (match and (address := _match_address(match[1]))):
        raise ValueError(f"write an address such as {example}, with no credentials in it")
    return address["host"]


def _validate_collector_url(text: str) -> str:
    url = text.strip()
    _parse_url_host(url, "http://HOST:4318")
    if re.search("/v1/(traces|logs|metrics)/?$", url):
        raise ValueError("leave out /v1/ and the signal's name, which are added for each signal")
    return url.rstrip("/")


def _validate_api_url(text: str) -> str:
    host = _parse_url_host(text, "https://HOST/api/v3")
    if text.startswith("http:") and host not in ("localhost", "127.0.0.1", "[::1]"):
        raise ValueError("use https, or the token and the packages would cross the network unencrypted")
    return text.rstrip("/")


def _format_size(size: int) -> str:
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1))
    return next(f"{size // scale}{unit}" for unit, scale in units if size % scale == 0)


Address = Annotated[str, AfterValidator(validate_address)]
HostPath = Annotated[str, AfterValidator(validate_host_path)]
Duration = Annotated[
    timedelta,
    BeforeValidator(lambda value: value if isinstance(value, timedelta) else parse_duration(str(value))),
    PlainSerializer(format_duration),
    Field(gt=timedelta()),
]
Size = Annotated[ByteSize, BeforeValidator(_validate_size), PlainSerializer(_format_size), Field(gt=0)]
# As text, so that `true` is not read as 1.
Count = Annotated[int, BeforeValidator(lambda value: str(value)), Field(gt=0)]
Arguments = Annotated[list[str], BeforeValidator(_validate_arguments)]
DirectoryPatterns = Annotated[list[str], AfterValidator(_validate_patterns)]
MachineName = Annotated[str, AfterValidator(_validate_machine_name)]
AdvertisedAddress = Annotated[str, AfterValidator(_validate_advertised_address)]
Origin = Annotated[str, AfterValidator(_normalize_origin)]
CollectorUrl = Annotated[str, AfterValidator(_validate_collector_url)]
ApiUrl = Annotated[str, AfterValidator(_validate_api_url)]


class Section(BaseModel):
    """An immutable table that rejects unknown keys. A field's docstring is its description."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


_PASSWORD = re.compile(r"(^postgres(?:ql)?://[^:@/]*:)[^@/]*(?=@)|([?&](?:ssl)?password=)[^&]*")


def is_postgres(url: str | None) -> bool:
    """Whether the `database` setting `url` names PostgreSQL, and so a team."""
    return url is not None and url.startswith(("postgresql://", "postgres://"))


def _validate_database_url(url: str) -> str:
    if not (is_postgres(url) or re.match("sqlite:///.", url)):
        raise ValueError("write sqlite:///DIRECTORY or postgresql://USER@HOST/NAME")
    # With one of these characters, part of a password would parse as the host and appear in errors.
    if is_postgres(url) and not re.fullmatch(r"\w+://([^@/?\s]*@)?[^@\s]*", url):
        raise ValueError("in a name or password write @ as %40, / as %2F, ? as %3F and a space as %20")
    return url


def _mask_password(url: str) -> str:
    return _PASSWORD.sub(r"\1\2***", url)


DatabaseUrl = Annotated[
    str, AfterValidator(_validate_database_url), PlainSerializer(_mask_password, when_used="json")
]
