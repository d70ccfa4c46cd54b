"""What `interlock doctor` reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One check's result. A problem leaves an agent unguarded or blocked. A warning may be intentional."""

    check: str
    level: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str = ""
