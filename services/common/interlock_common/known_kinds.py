"""The kinds of each built-in and placeholder family, for validating a policy without a running registry."""

KNOWN_KINDS = {
    "file": "read write edit patch delete move rename mkdir undo",
    "terminal": "run",
    "git": "status diff commit branch switch stash revert merge push",
    "container": "run",
    "remote": "run",
    "worker": "run",
    "hosted": "run",
    "channel": "send",
    "provider": "call",
    "mission": "start",
    "handoff": "transfer",
    "subagent": "spawn",
}
