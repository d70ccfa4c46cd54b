"""`interlock exec` is transparent to the terminal, to signals and to the exit status."""

import fcntl
import os
import re
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios

import pytest

from support.checks import wait_until
from support.exec_sessions import EXEC, get_process_state, list_changes, run_script, start_script

_AGENT = """
import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"got SIGINT\\n"))
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"columns %d\\n" % os.get_terminal_size().columns))
if sys.argv[1:]:
    signal.signal(signal.SIGTSTP, lambda *_: os.write(1, b"got SIGTSTP\\n"))
print("agent", os.getpid(), "ready", flush=True)
name = input()
open(name, "w").close()
sys.exit(7)
"""


class Terminal:
    """An interactive bash on a pseudo-terminal."""

    def __init__(self, server):
        self.fd, slave_fd = os.openpty()
        self.output, self._offset = "", 0
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noprofile", "--noediting", "-i"],
            cwd=server.root,
            env=server.env | {"PS1": "prompt> ", "LC_ALL": "C"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave_fd),
        )
        os.close(slave_fd)
        self.wait_for_output("prompt> ")

    def send_keys(self, text):
        os.write(self.fd, text.encode())

    def wait_for_output(self, pattern):
        """Returns the first match of `pattern` after the previous match."""
        while not (match := re.compile(pattern).search(self.output, self._offset)):
            assert select.select([self.fd], [], [], 60)[0], self.output
            self.output += os.read(self.fd, 4096).decode()
        self._offset = match.end()
        return match

    def start_agent(self, *arguments):
        """Starts the agent in the foreground, and returns its pid."""
        self.send_keys(f"{shlex.join([*EXEC, sys.executable, '../agent.py', *arguments])}\n")
        return int(self.wait_for_output(r"agent (\d+) ready")[1])

    def finish_agent(self):
        self.send_keys("typed.txt\n")
        self.wait_for_output("(?s)interlock undo.*prompt> ")
        self.send_keys("echo status $?\n")
        assert self.wait_for_output(r"status (\d+)")[1] == "7"


@pytest.fixture
def terminal(server, tmp_path):
    (tmp_path / "agent.py").write_text(_AGENT)
    terminal = Terminal(server)
    yield terminal
    os.close(terminal.fd)
    terminal.shell.kill()
    terminal.shell.wait()


def test_ctrl_z_stops_job_and_fg_resumes_it(server, terminal):
    agent_pid = terminal.start_agent()
    for _ in range(2):
        terminal.send_keys("\x1a")
        terminal.wait_for_output("(?s)Stopped.*prompt> ")
        assert get_process_state(agent_pid) == "T"
        terminal.send_keys("fg\n")
        wait_until(lambda: get_process_state(agent_pid) != "T")
    terminal.finish_agent()
    assert list_changes(server) == [["typed.txt"]]


def test_ctrl_z_handled_by_agent_keeps_job_in_foreground(terminal):
    terminal.start_agent("handle-sigtstp")
    terminal.send_keys("\x1a")
    terminal.wait_for_output("got SIGTSTP")
    terminal.finish_agent()
    assert "Stopped" not in terminal.output


def test_ctrl_c_and_resize_reach_agent_once(terminal):
    terminal.start_agent()
    terminal.send_keys("\x03")
    terminal.wait_for_output("got SIGINT")
    fcntl.ioctl(terminal.fd, termios.TIOCSWINSZ, struct.pack("4H", 30, 123, 0, 0))
    terminal.wait_for_output("columns 123")
    terminal.finish_agent()
    assert (terminal.output.count("got SIGINT"), terminal.output.count("columns 123")) == (1, 1)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_to_exec_terminates_agent_and_records_writes(server, signal_number):
    with start_script(server, "touch a; echo $$; read") as process:
        agent_pid = int(process.stdout.readline())
        process.send_signal(signal_number)
        assert process.wait(60) == -signal_number
        wait_until(lambda: not get_process_state(agent_pid))
    wait_until(lambda: list_changes(server) == [["a"]])


def test_agent_inherits_signal_state_and_environment_unchanged(server):
    script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; env | grep -v ^INTERLOCK_ | sort"
    options = {"cwd": server.root, "env": server.env, "text": True}
    assert run_script(server, script).stdout == subprocess.check_output(["bash", "-c", script], **options)


def test_missing_program_exits_with_127(server):
    assert server.run_cli("exec", "--", "./missing").returncode == 127
    assert not [*server.home.glob("spools/*"), *server.home.glob("exec/*")]
