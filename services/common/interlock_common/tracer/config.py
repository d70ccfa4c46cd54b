"""The settings of a tracer."""

from typing import Any, NamedTuple


class TracerConfig(NamedTuple):
    """What a tracer records and enforces. `tuple(config)` can be marshalled."""

    spool_directory: str  # Created if missing, and continued if it exists.
    write_rules: Any = None  # The argument of `WriteRules`: coverage and rules. None covers every path.
    byte_budget: int | None = None  # For the images of one spool. None: only the disk limits them.
    allow_missing_images: bool = False  # Whether a call proceeds although its before-image can't be kept.
    generated_directories: tuple[bytes, ...] = (b"node_modules", b".venv", b"__pycache__")  # Base names.
    workspace_roots: tuple[
        bytes, ...
    ] = ()  # Real paths, searched for the other hard links of a written file.
