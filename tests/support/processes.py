"""Child processes that log to a file and never outlive their parent."""

import random
import signal
import socket
import subprocess
from pathlib import Path

# Below the range that systems use for outgoing connections, so none takes a port we chose.
_PORTS = range(15000, 32000)


def free_port():
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


class Process:
    """A running command. As a context manager, it is killed on the way out."""

    def __init__(self, command, log_path, *, env=None, cwd=None):
        self.log_path = Path(log_path)
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C reaches the parent only, which stops us in order.
            )
        self.pid = self._child.pid
        # The guard's input ends when this process dies, even of SIGKILL.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read line; kill -9 {self.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        if self._child.poll() is None:
            return True
        self._dismiss_guard()
        return False

    def check_running(self):
        if not self.running:
            raise AssertionError(
                f"{self._child.args[0]} exited with {self._child.returncode}:\n{self.log[-4000:]}"
            )

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait(self, timeout=30):
        """Waits for the command to end, and returns its exit code."""
        code = self._child.wait(timeout)
        self._dismiss_guard()
        return code

    def stop(self):
        """Sends SIGTERM, and returns the exit code."""
        self.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self._child.kill()
        self.wait()

    def _dismiss_guard(self):
        self._guard.kill()
        self._guard.wait()
        self._guard.stdin.close()
