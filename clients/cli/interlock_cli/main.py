"""The entry point. It defers imports until garbage collection is off and KeyboardInterrupt is handled."""

import atexit
import gc
import os
import sys


def main() -> int:
    """Runs the command in `sys.argv`, and returns its exit code."""
    exit_code = None

    # Registered first, so it runs after all other handlers and after every thread has ended.
    @atexit.register
    def skip_teardown() -> None:
        if exit_code == 0:  # The output is flushed on success, so interpreter teardown would only cost time.
            os._exit(0)

    try:
        # Imported objects live until exit. Freezing them keeps the collector from ever scanning them.
        gc.disable()
        if "serve" not in sys.argv:  # The server's child processes would inherit the variable.
            os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # Silences failed handshakes.
        from interlock_cli.dispatch import run_command

        gc.freeze()
        gc.enable()
        exit_code = run_command(sys.argv[1:])
        return exit_code
    except KeyboardInterrupt:
        return 130  # As a shell reports SIGINT.
