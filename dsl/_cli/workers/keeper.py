"""A small process that ends the workers, and all that they started, if the command is killed before it can."""

import contextlib
import os
import signal
import subprocess
import sys


class Keeper:
    """The command's end. The keeper is told of each worker through a pipe, and acts when that closes."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of what is sent to the command's group
        )

    def tell(self, pid: int) -> None:
        """That a worker has started, or, the second time, that it has ended."""
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.write(b"%d\n" % pid)

    def close(self) -> None:
        assert self._process.stdin is not None
        self._process.kill()
        self._process.stdin.close()
        self._process.wait()


def end_group(pid: int) -> None:
    """End a worker's group, which holds whatever the checked code started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
        else:
            os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    running: set[int] = set()
    for line in sys.stdin:
        running ^= {int(line)}
    for leader in running:
        end_group(leader)
