"""The well-known families, and each one's capability while it has no executor."""

from interlock.v1 import registry_pb2 as pb

# Only Interlock's services register these. Every server has them, so a missing one is still starting.
BUILT_IN = frozenset({"file", "terminal", "git"})

_UNAVAILABLE = pb.CAPABILITY_UNAVAILABLE
_OBSERVE_ONLY = pb.CAPABILITY_OBSERVE_ONLY
_PROPOSAL_ONLY = pb.CAPABILITY_PROPOSAL_ONLY

_DEFAULT_FAMILIES = [
    ("container", "run", _UNAVAILABLE, "Runs a command in a container.", "a container engine"),
    ("remote", "run", _UNAVAILABLE, "Runs a command on another machine.", "that machine"),
    ("worker", "run", _UNAVAILABLE, "Gives a job to a worker.", "the workers' queue"),
    ("hosted", "run", _UNAVAILABLE, "Runs a job on a hosted service.", "that service"),
    ("channel", "send", _UNAVAILABLE, "Sends a message by chat or mail.", "the channel"),
    ("provider", "call", _OBSERVE_ONLY, "Calls a model provider.", "the provider"),
    ("mission", "start", _PROPOSAL_ONLY, "Starts a task of many steps.", "the agent's runtime"),
    ("handoff", "transfer", _PROPOSAL_ONLY, "Hands a task to another agent.", "the agents' runtime"),
    ("subagent", "spawn", _PROPOSAL_ONLY, "Starts an agent under another.", "the agent's runtime"),
]
_CAPABILITY_DESCRIPTIONS = {
    _UNAVAILABLE: "Nothing can run this.",
    _OBSERVE_ONLY: "Interlock only records this.",
    _PROPOSAL_ONLY: "Interlock records the decision, and the proposer acts on it.",
}

DEFAULT_ENTRIES = {
    family: pb.Entry(
        family=family,
        kind=pb.Kind(
            name=kind,
            description=description,
            input_schema='{"type": "object"}',
            cleanup="Nothing runs, so nothing is left behind.",
            rollback="Interlock can't reverse what it did not run.",
        ),
        capability=capability,
        unmet_requirements=["No executor is registered."],
        guidance=(
            f"{_CAPABILITY_DESCRIPTIONS[capability]} To have Interlock run it, start an executor that "
            f"can reach {needs}, with an executor token that names the family {family}. Then propose "
            "again."
        ),
    )
    for family, kind, capability, description, needs in _DEFAULT_FAMILIES
}
