"""Compiling on several cores, the first time that a large controller or the EKF is used.

The kernels that will be needed wait in a queue, from which other processes compile them into the disk cache. When this
process needs one that is not done, it works on the same queue until that is. So no kernel is compiled twice, and all
still works if the other processes never start, or fail.
"""

import atexit
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from multiprocessing import current_process
from typing import Any

from numba.core.targetconfig import ConfigStack

MOST_HELPERS = 4
Job = tuple[Any, tuple[Any, ...]]  # a kernel, and the types of its arguments


class _Queue:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.waiting: deque[Job] = deque()
        self.delegated: set[Job] = set()
        self.changed, self.helpers = threading.Condition(), 0

    def add(self, jobs: list[Job]) -> None:
        with self.changed:
            self.waiting.extend(job for job in jobs if job not in self.waiting and job not in self.delegated)
            while self.waiting and self.helpers < min(len(self.waiting), _spare_cores()):
                self.helpers += 1
                threading.Thread(target=self._keep_a_helper_busy, daemon=True).start()

    def wait_for(self, job: Job) -> None:
        """Return when no other process will compile it: it is then on disk, or the caller's to compile."""
        is_inside_a_kernel = ConfigStack.top_or_none() is not None  # whose options another kernel would inherit
        while True:
            with self.changed:
                if job not in self.delegated:
                    with suppress(ValueError):
                        self.waiting.remove(job)
                    return
                if is_inside_a_kernel or not self.waiting:
                    self.changed.wait()
                    continue
                function, signature = self.waiting.popleft()
            function.compile(signature)

    def _keep_a_helper_busy(self) -> None:
        """It gets a job only once it has said that it is ready for one, and ends with its input."""
        command, paths = [sys.executable, "-P", "-m", __name__], {"PYTHONPATH": os.pathsep.join(sys.path)}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        job = None
        with suppress(OSError), subprocess.Popen(command, env=os.environ | paths, **pipes) as helper:
            assert helper.stdin and helper.stdout
            atexit.register(helper.terminate)
            with suppress(Exception):  # whatever goes wrong, the kernel is compiled here
                while helper.stdout.readline().strip() == b"ready" and (job := self._exchange(job)):
                    pickle.dump((f"{job[0].__module__}:{job[0].__name__}", job[1]), helper.stdin)
                    helper.stdin.flush()
        with self.changed:
            self.delegated -= {job}
            self.helpers -= 1
            self.changed.notify_all()

    def _exchange(self, done: Job | None) -> Job | None:
        with self.changed:
            self.delegated -= {done}
            self.changed.notify_all()
            if not self.waiting:
                return None
            self.delegated.add(job := self.waiting.popleft())
            return job


def _spare_cores() -> int:
    from joblib import cpu_count

    if getattr(sys, "frozen", False) or current_process().name != "MainProcess":
        return 0
    return min(int(cpu_count()) - 1, MOST_HELPERS)


QUEUE = _Queue()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=QUEUE.clear)  # the threads stay behind

if __name__ == "__main__":
    while True:  # until the input ends
        print("ready", flush=True)
        name, signature = pickle.load(sys.stdin.buffer)
        pkgutil.resolve_name(name).compile(signature)
