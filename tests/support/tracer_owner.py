"""A script that traces a command. Arguments: the package root, a config's repr, a kill step, and the command.

With a kill step N above 0, the script kills itself before its Nth link, write or ioctl.
"""

import ast
import ctypes
import fcntl
import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def install_kill_point(remaining_steps):
    def wrap_function(function):
        def count_step(*arguments, **options):
            nonlocal remaining_steps
            remaining_steps -= 1
            if not remaining_steps:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return count_step

    os.link, os.pwrite, fcntl.ioctl = map(wrap_function, (os.link, os.pwrite, fcntl.ioctl))


def trace_command(config_values, kill_step, command):
    from interlock_common.tracer.config import TracerConfig
    from interlock_common.tracer.tracer import Tracer

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    tracer = Tracer(TracerConfig(**config_values))
    child, exit_code = tracer.spawn(command, os.environ), None
    if kill_step:
        install_kill_point(kill_step)
    while True:
        select.select([tracer], [], [], 0.005)
        tracer.handle_notifications()
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            tracer.finish()
            return exit_code
        if pid == child:
            exit_code = os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    sys.exit(trace_command(ast.literal_eval(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]))
