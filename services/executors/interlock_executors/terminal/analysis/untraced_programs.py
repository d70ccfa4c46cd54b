"""The programs that the tracer can't follow, and their detection in a shell line."""

from interlock.v1.action_pb2 import FLAG_TOO_COMPLEX
from interlock.v1.executor_pb2 import Facts
from interlock_common.shell.wrappers import get_program_name

# These hand work to a process outside the command's process tree.
DAEMON_CLIENTS = frozenset(
    {
        # Containers and virtual machines, which can mount the workspace.
        *("docker", "docker-compose", "podman", "podman-compose", "podman-remote", "nerdctl", "ctr", "finch"),
        *("lxc", "incus", "lima", "limactl", "colima", "multipass", "vagrant", "distrobox", "toolbox"),
        *("devcontainer", "act", "dagger", "earthly", "cross", "sail", "ddev", "lando"),
        # Build servers and file watchers.
        *("gradle", "gradlew", "mvnd", "bazel", "bazelisk", "buck", "buck2", "pants", "sbt", "sbtn", "mill"),
        *("bloop", "dotnet", "msbuild", "sccache", "nx", "turbo", "spring", "watchman", "eslint_d"),
        # Terminal multiplexers, editor servers and service managers.
        *("tmux", "screen", "zellij", "emacsclient", "nvr", "pm2", "pueue", "tsp", "supervisorctl"),
        *("systemd-run", "systemctl", "machinectl", "run0", "flatpak-spawn", "ssh"),
    }
)
# These are or start a setuid program, which the tracer's no_new_privs would break.
PRIVILEGED_PROGRAMS = frozenset(
    {
        "sudo",
        "doas",
        "su",
        "pkexec",
        "podman",
        "podman-compose",
        "buildah",
        "fusermount",
        "fusermount3",
        "snap",
    }
)


def uses_daemon(facts: Facts) -> bool:
    """Whether a command in `facts` is one of `DAEMON_CLIENTS`, or the line is too complex to tell."""
    return FLAG_TOO_COMPLEX in facts.flags or not DAEMON_CLIENTS.isdisjoint(_list_programs(facts))


def needs_privileges(facts: Facts) -> bool:
    """Whether a command in `facts` is one of `PRIVILEGED_PROGRAMS`."""
    return not PRIVILEGED_PROGRAMS.isdisjoint(_list_programs(facts))


def _list_programs(facts: Facts) -> list[str]:
    return [get_program_name(command.words[0]) for command in facts.commands]
