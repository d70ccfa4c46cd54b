"""Every setting, with its default and meaning."""

# Pydantic copies each default, which ruff can't tell through Section.
# ruff: noqa: RUF012

import os
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, model_validator

from interlock.rpc.tls import SYSTEM_CA
from interlock_common.config.providers import ProviderName, ProviderSettings
from interlock_common.config.types import (
    Address,
    AdvertisedAddress,
    ApiUrl,
    Arguments,
    CollectorUrl,
    Count,
    DatabaseUrl,
    DirectoryPatterns,
    Duration,
    HostPath,
    MachineName,
    Origin,
    Section,
    Size,
)


class Limits(Section):
    """The [limits] table: bounds on requests and callers."""

    request_bytes: Annotated[Size, Field(le=2**30)] = ByteSize(64 * 2**20)
    """The largest request, and the largest file that can be edited."""
    paths: Count = 20_000
    """How many paths one change may touch."""
    pending: Count = 1000
    """How many actions of one agent may wait for a reviewer."""
    output_bytes: Size = ByteSize(16 * 2**20)
    """How much of a run's output is kept, half from the head and half from the tail."""
    calls_per_second: Count = 10_000
    """How many calls one caller may make to one process in a second."""
    streams: Count = 1000
    """How many watches, waits and other streams one caller may hold open on one process."""


class Tls(Section):
    """The [tls] table. Without a certificate, the server listens only on loopback."""

    certificate: HostPath | None = Field(default=None, examples=["/etc/interlock/server.pem"])
    """The certificate of both ports, with any intermediate ones, in PEM. Setting it turns TLS on."""
    key: HostPath | None = Field(default=None, examples=["/etc/interlock/server.key"])
    """The certificate's key. Its directory is hidden from commands, so use a dedicated one."""
    ca: HostPath | None = Field(default=None, examples=["/etc/interlock/ca.pem"])
    """The CA that issued this and the team's other certificates. Default: the system's CAs."""

    @property
    def trust(self) -> str:
        """The `ca` of a connection to any of the team's processes."""
        return os.path.expanduser(self.ca or SYSTEM_CA) if self.certificate else ""


class Actions(Section):
    """The [actions] table: when unfinished actions expire."""

    pending_for: Duration = timedelta(days=1)
    """How long an action waits for a reviewer before it expires."""
    delegated_for: Duration = timedelta(minutes=30)
    """How long to wait for an agent to report the end of an action that it performs itself."""


class Files(Section):
    """The [files] table: which paths file actions may change."""

    open_directories: DirectoryPatterns = []
    """Generated or git-ignored directories that agents may change, as gitignore patterns."""


class Backups(Section):
    """The [backups] table: the retention of the content that undo needs."""

    quota: Size = ByteSize(10 * 2**30)
    """How much space backups may take. Above it, the oldest actions can no longer be undone."""
    max_age: Duration = timedelta(days=30)
    """How long backups, diffs and output are kept."""


class Events(Section):
    """The [events] table: the retention of the event log."""

    max_age: Duration = timedelta(days=365)
    """How long the event log keeps an event, from when it arrives."""
    max_count: Count = 5_000_000
    """How many events the log keeps. Above that, the oldest are deleted."""


_AGENT_STATE_PATHS = [
    "~/.claude",
    "~/.claude.json*",
    "~/.claude.lock",
    "~/.codex",
    "~/.gemini",
    "~/.aider",
    "~/.local/share/claude",
    "~/.local/share/opencode",
    "~/.local/state/claude",
    "~/.local/state/opencode",
]
_CACHE_PATHS = [
    "~/.cache",
    "~/.npm",
    "~/.bun/install/cache",
    "~/.cargo/git",
    "~/.cargo/registry",
    "~/.gradle/caches",
    "~/.local/share/pnpm/store",
    "~/go/pkg/mod",
]


class Capture(Section):
    """The [capture] table: how the changes of commands are recorded and backed up."""

    trace: bool = True
    """Whether to trace a command's writes, where Linux allows it. Otherwise the workspace is scanned."""
    skip_paths: list[HostPath] = [
        *("/dev", "/proc", "/sys", "/run", "/tmp", "/var/tmp"),
        *_CACHE_PATHS,
        *_AGENT_STATE_PATHS,
    ]
    """Paths outside the workspace that tracing skips, from / or ~/. A final `*` matches any suffix."""
    file_bytes: Size = ByteSize(64 * 2**20)
    """The largest file whose change by a command can be undone."""
    workspace_bytes: Size = ByteSize(4 * 2**30)
    """How much of a workspace is backed up for undo. Above it, the largest files are not captured."""
    skip_directories: DirectoryPatterns = []
    """More directories to exclude from capture, as gitignore patterns. Generated ones always are."""
    watch: bool = True
    """On Linux, skip unchanged files in a scan. Uses an inotify watch a file, up to half the limit."""


class Terminal(Section):
    """The [terminal] table: how commands run."""

    timeout: Annotated[Duration, Field(le=timedelta(days=365))] = timedelta(minutes=10)
    """How long a command may run, unless its proposal says otherwise."""
    confine: bool = True
    """Whether commands are confined by bubblewrap, where it works."""
    writable: list[HostPath] = []
    """More directories that confined commands may write to, from / or ~/. Undo doesn't cover them."""
    pass_environment: list[str] = []
    """Variables that commands get although they look like credentials. `*` is a wildcard."""
    keep_temporary_for: Duration = timedelta(days=7)
    """How long an agent session's temporary directory is kept after its last confined command."""


class Registry(Section):
    """The [registry] table: health checks of executors."""

    probe_timeout: Duration = timedelta(seconds=5)
    """How long an executor has to answer a probe."""
    heartbeat: Duration = timedelta(seconds=10)
    """How often executors register again. Three missed heartbeats make one not ready."""


class Notify(Section):
    """The [notify] table: the command that tells a reviewer about pending actions."""

    command: Arguments = []
    """A program and its arguments, run when an action starts to wait. It gets INTERLOCK_WAITING_SUMMARY."""
    interval: Duration = timedelta(seconds=10)
    """The minimum time between two runs. Actions that become pending meanwhile share the next run."""
    timeout: Duration = timedelta(seconds=10)
    """How long the command may run."""


class Log(Section):
    """The [log] table: the server's log on stderr."""

    format: Literal["text", "json"] = "text"
    """How the server writes its log to stderr. `json` is one object a line."""
    level: Literal["info", "warning", "error"] = "info"
    """The minimum level of a logged message."""


class Telemetry(Section):
    """The [telemetry] table: the OpenTelemetry export."""

    endpoint: CollectorUrl | None = Field(default=None, examples=["http://127.0.0.1:4318"])
    """The OTLP collector. Setting it turns the export on. Headers come from OTEL_EXPORTER_OTLP_HEADERS."""
    enabled: bool | None = Field(default=None, examples=[True])
    """Whether to export. With no `endpoint`, the OTEL_EXPORTER_OTLP_* variables say where to."""
    protocol: Literal["http/protobuf", "grpc"] | None = Field(default=None, examples=["http/protobuf"])
    """http/protobuf or grpc. Default: OTEL_EXPORTER_OTLP_PROTOCOL, else http/protobuf."""
    signals: list[Literal["traces", "logs", "metrics"]] = ["traces", "logs", "metrics"]
    """The signals to export."""
    interval: Duration = timedelta(seconds=5)
    """The time between two exports, unless there is a backlog."""
    max_age: Duration = timedelta(days=1)
    """Events that the collector has not accepted within this time are skipped."""

    @property
    def is_on(self) -> bool:
        """Whether to export: `enabled` if it is set, or else whether there is an `endpoint`."""
        return bool(self.endpoint) if self.enabled is None else self.enabled


class Source(Section):
    """A [sources.NAME] table: one source of workflow packages."""

    catalog: HostPath | None = None
    """A directory of packed workflows with a SHA256SUMS file, from / or ~/."""
    github: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+/\.?[A-Za-z0-9_-][A-Za-z0-9._-]*$")] | None = None
    """OWNER/REPOSITORY, whose releases hold packed workflows."""
    api: ApiUrl = "https://api.github.com"
    """The URL of GitHub's REST API."""
    token_variable: Annotated[str, Field(pattern="^[A-Z_][A-Z0-9_]*$")] | None = None
    """The name of the variable in the server's environment that holds a GitHub token."""

    @model_validator(mode="after")
    def _check_single_origin(self) -> Self:
        if (self.catalog is None) == (self.github is None):
            raise ValueError("give either catalog or github")
        return self


class Settings(Section):
    """The whole of `settings.toml`. `interlock config init` prints the docstrings of the fields."""

    listen: Address | None = Field(default=None, examples=["127.0.0.1:7433"])
    """Where gRPC is served. Default: 127.0.0.1:7433. Port 0 picks a free one. Off loopback, needs TLS."""
    advertise: AdvertisedAddress | None = Field(default=None, examples=["build-1.example.com"])
    """The HOST or HOST:PORT at which a team's other processes reach the gRPC port. Default: `listen`."""
    machine: MachineName | None = Field(default=None, examples=["build-1"])
    """This home's name in a team. Default: the host's name, and the start of the home's id."""
    web: Address | None = Field(default=None, examples=["127.0.0.1:7434"])
    """Where HTTP is served. Default: 127.0.0.1:7434. Off loopback, needs TLS."""
    web_origins: list[Origin] = []
    """Other origins whose pages may call the HTTP port, such as http://localhost:5173."""
    policy: str | None = Field(default=None, min_length=1, examples=["review"])
    """review, flow, record or a file. Default: policy.toml in the home if it exists, else review."""
    database: DatabaseUrl | None = Field(default=None, examples=["sqlite:///data"], repr=False)
    """sqlite:///DIRECTORY, or postgresql://USER@HOST/NAME for a team. Default: SQLite, in the home."""
    signing_key: HostPath | None = Field(default=None, examples=["/etc/interlock/signing.key"])
    """The file of a team's signing keys, in a dedicated directory. Default: signing.key in the home."""
    sources: dict[Annotated[str, Field(pattern="^[a-z0-9][a-z0-9_-]{0,63}$")], Source] = {}
    """More sources of workflow packages. Write each as [sources.NAME], with `catalog` or `github`."""
    tls: Tls = Tls()
    limits: Limits = Limits()
    actions: Actions = Actions()
    files: Files = Files()
    backups: Backups = Backups()
    events: Events = Events()
    capture: Capture = Capture()
    terminal: Terminal = Terminal()
    registry: Registry = Registry()
    notify: Notify = Notify()
    log: Log = Log()
    telemetry: Telemetry = Telemetry()
    providers: dict[ProviderName, ProviderSettings] = Field(default_factory=dict)
    """The agents that deliveries can run, each as a table [providers.NAME]."""
