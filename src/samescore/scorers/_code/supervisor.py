"""The script that runs one program and its tests, holds them to their limits, and prints the outcome.

It reads a job as JSON, and imports nothing of samescore. In the sandbox it is process 1, which the program cannot
signal, and whose end ends every process there. Limits count CPU time and time asleep, never time spent waiting
for a CPU, so a busy machine changes no outcome.
"""

import contextlib
import ctypes
import json
import os
import random
import resource
import select
import signal
import sys
import types

_TICK = 0.05  # Seconds between checks of the limits.
_MOST_TASKS = 64  # Processes and threads.
_LARGEST_FILE = 16 * 2**20
_NOBODY = 65534
_CLONE_NEWUSER, _PR_SET_DUMPABLE = 0x10000000, 4


def run(code: str, setup: str, tests: str) -> str:
    """The program is not `__main__`, so its own demonstration is skipped. The tests are."""
    module = sys.modules["__main__"] = sys.modules["program"] = types.ModuleType("program")
    random.seed(0)
    try:
        with contextlib.suppress(SyntaxError):
            exec(compile(setup, "<prefix>", "exec"), vars(module))
        exec(compile(code, "<program>", "exec"), vars(module))
        module.__name__ = "__main__"
        exec(compile(tests, "<tests>", "exec"), vars(module))
    except SystemExit as end:
        frames, trace = [], end.__traceback__
        while trace:
            frames.append(trace.tb_frame)
            trace = trace.tb_next
        # `unittest.main()` reports by exiting. That counts only where the tests themselves call it.
        names = [frame.f_code.co_filename for frame in frames]
        if frames[-1].f_globals.get("__name__") == "unittest.main" and "<program>" not in names:
            return "wrong" if end.code else "right"
        return "exited"
    except MemoryError:
        return "over_limit"
    except BaseException:
        return "wrong"
    return "right"


def confine(cpu_seconds: float, memory: int, *, sandboxed: bool) -> None:
    """Applied in the program's process, before it runs."""
    os.setpgid(0, 0)
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    limits = {resource.RLIMIT_AS: memory, resource.RLIMIT_FSIZE: _LARGEST_FILE, resource.RLIMIT_CORE: 0}
    limits[resource.RLIMIT_CPU] = int(2 * cpu_seconds) + 10  # In case the supervisor is killed.
    if sandboxed:
        has_own_count = os.getuid() != 0
        if not has_own_count:  # Root is exempt from the limit on processes.
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)
            # The kernel counts processes for each user namespace, so other sandboxes' then do not count here.
            has_own_count = ctypes.CDLL(None).unshare(_CLONE_NEWUSER) == 0
        if has_own_count:
            limits[resource.RLIMIT_NPROC] = 2 * _MOST_TASKS
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(kind, (limit, limit))


def usage(group: int | None) -> tuple[float, int, int, bool]:
    """The CPU seconds, bytes and tasks of a process group, or of all other processes; and whether any task runs."""
    ticks = pages = tasks = 0
    is_running = False
    for pid in filter(str.isdigit, _listing("/proc")):
        fields = _status(f"/proc/{pid}")
        if fields and (int(fields[2]) == group if group else pid != "1"):
            ticks += sum(map(int, fields[11:15]))  # Its own time, and that of its ended children.
            pages += int(fields[21])
            threads = [_status(f"/proc/{pid}/task/{task}") for task in _listing(f"/proc/{pid}/task")]
            tasks += len(threads)
            is_running |= any(thread[:1] in ([b"R"], [b"D"]) for thread in threads)
    return ticks / os.sysconf("SC_CLK_TCK"), pages * resource.getpagesize(), tasks, is_running


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (importing pathlib would slow every program's start)
    except OSError:
        return []


def _status(folder: str) -> list[bytes]:
    """The fields of `stat` after the name, as in proc(5); none for a task that has ended."""
    try:
        with open(f"{folder}/stat", "rb") as file:  # noqa: PTH123
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def watch(child: int, report: int, token: bytes, cpu_seconds: float, memory: int, *, sandboxed: bool) -> str:
    asleep = 0.0
    while not select.select([report], [], [], _TICK)[0]:
        seconds, size, tasks, is_running = usage(None if sandboxed else child)
        asleep += 0 if is_running else _TICK
        if size > memory or tasks > _MOST_TASKS:
            return "over_limit"
        if max(seconds, asleep) > cpu_seconds:
            return "timed_out"
    message = os.read(report, 64)
    return message[len(token) :].decode() if message.startswith(token) else "exited"


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    sys.path.extend(job["packages"])
    sandboxed, memory = job["sandboxed"], job["memory"]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sandboxed:
        ctypes.CDLL(None).prctl(
            _PR_SET_DUMPABLE, 0
        )  # The program may not trace this process, or open its files.
    # Only code that runs after the tests reports, and with a token, so no way of exiting looks like a pass.
    token, (report, reporting) = os.urandom(16), os.pipe()
    child = os.fork()
    if not child:
        write, leave, getpid, pid = os.write, os._exit, os.getpid, os.getpid()
        try:
            confine(job["cpu_seconds"], memory, sandboxed=sandboxed)
            outcome = run(job["code"], job["setup"], job["tests"])
            if getpid() == pid:  # The program's own forks may get here too.
                write(reporting, token + outcome.encode())
        finally:
            leave(0)
    os.close(reporting)
    try:
        print(watch(child, report, token, job["cpu_seconds"], memory, sandboxed=sandboxed), flush=True)
    finally:
        if not sandboxed:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)
        os._exit(0)


if __name__ == "__main__":
    main()
