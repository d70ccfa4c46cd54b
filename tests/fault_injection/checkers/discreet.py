"""No canary value appears in events, logs or telemetry."""

from fault_injection.campaign_team import DIRECTORY_NAME
from fault_injection.workload import CONTENT, FILE_NAME, SECRET
from support.postgres import PASSWORD

_TOKEN = "eyJhbGciOi"  # How every JWT begins.
CANARIES = (CONTENT, SECRET, DIRECTORY_NAME, PASSWORD, _TOKEN)


def check_history(history):
    events = b"".join(event.SerializeToString() for stream in history.streams.values() for event in stream)
    surfaces = {
        "export": (history.export, (*CANARIES, FILE_NAME)),  # Only events may hold relative paths.
        "logs": (history.logs, (*CANARIES, FILE_NAME)),
        "events": (events, CANARIES),
    }
    for name, (content, canaries) in surfaces.items():
        for canary in canaries:
            if canary.encode() in content:
                yield f"leaked into the {name}", canary
