"""Slurm's commands: its nodes, and the state of its jobs. None of it needs accounting, which some clusters lack."""

import os
import re
import subprocess
from collections.abc import Collection
from typing import NamedTuple

from samescore._errors import SameScoreError
from samescore._suite.executors.settings import minutes_of

_TIMEOUT = 60


class SlurmError(SameScoreError):
    """One of Slurm's commands failed."""


class Node(NamedTuple):
    """One kind of node in one partition."""

    partition: str
    is_default: bool
    is_open: bool
    #: The partition's time limit, if it has one.
    minutes: int | None
    cpus: int
    megabytes: int
    #: By type, which is "" where the cluster names none.
    gpus: dict[str, int]


class Job(NamedTuple):
    state: str
    status: int
    node: str
    reason: str
    #: Where there is a grace time, such a job ends on its first signal, and Slurm calls it FAILED.
    was_preempted: bool


def nodes() -> list[Node]:
    lines = ask("sinfo", "--all", "--exact", "--noheader", "--format=%P|%a|%l|%c|%m|%G").splitlines()
    return [node_of(line) for line in lines if line.count("|") == 5]


def node_of(line: str) -> Node:
    """
    >>> node_of("gpu*|up|2-00:00:00|64|512000|gpu:a100:4(S:0,1),gpu:t4:2,shard:8")[:]
    ('gpu', True, True, 2880, 64, 512000, {'a100': 4, 't4': 2})
    """
    name, state, limit, cpus, megabytes, gres = line.strip().split("|")
    gpus: dict[str, int] = {}
    for resource in re.sub(r"\(.*?\)", "", gres).split(","):
        if found := re.fullmatch(r"gpu(?::([^:]+))??(?::no_consume)?(?::(\d+))?", resource):
            gpus[found[1] or ""] = gpus.get(found[1] or "", 0) + int(found[2] or 1)
    return Node(
        partition=name.removesuffix("*"),
        is_default=name.endswith("*"),
        # One that is down still takes jobs, for later.
        is_open=not state.startswith(("drain", "inact")),
        minutes=minutes_of(limit),
        cpus=int(cpus.rstrip("+") or 0),
        megabytes=int(megabytes.rstrip("+") or 0),
        gpus=gpus,
    )


def node_names(partitions: str) -> set[str]:
    return set(ask("sinfo", "--Node", "--noheader", f"--partition={partitions}", "--format=%N").split())


def largest_array() -> int:
    """The most jobs that one array may hold. Where arrays are turned off it is 1, which is submitted as a plain job."""
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", ask("scontrol", "show", "config"))
    return max(1, min(map(int, limits), default=1001))


def jobs() -> dict[str, Job]:
    """All of this user's, including those that ended in the last few minutes."""
    names = ("JobArrayID", "State", "exit_code", "NodeList", "PreemptTime", "Reason")
    fields = ",".join(f"{name}:200|" for name in names)
    flags = ("--all", "--array", "--noheader", "--states=all", f"--user={os.getuid()}", f"--Format={fields}")
    rows = ([cell.strip() for cell in line.split("|")] for line in ask("squeue", *flags).splitlines())
    return {
        name: Job(
            state, _status(code), node, reason, state == "PREEMPTED" or any(map(str.isdigit, preempted))
        )
        for name, state, code, node, preempted, reason, *_ in (row for row in rows if len(row) >= len(names))
    }


def _status(code: str) -> int:
    """Negative for a signal. Older releases print the raw result of `wait`.

    >>> [_status(code) for code in ("3:0", "768", "0:9", "9", "N/A")]
    [3, 3, -9, -9, 0]
    """
    found = [int(number) for number in re.findall(r"\d+", code)] or [0]
    status, signal = found if len(found) == 2 else (found[0] >> 8 & 0xFF, found[0] & 0x7F)
    return status or -signal


def cancel(ids: Collection[str]) -> None:
    ask("scancel", "--quiet", *ids)


def ask(*argv: str) -> str:
    try:
        answer = subprocess.run(
            argv,
            env=unfiltered_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT,
            start_new_session=True,  # A second Ctrl-C must not stop a cancellation.
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{argv[0]} failed: {error}.") from None
    if answer.returncode:
        raise SlurmError(f"{argv[0]} failed: {' '.join(answer.stderr.split()).rstrip('.')}.")
    return answer.stdout


def unfiltered_environment() -> dict[str, str]:
    """Without the variables that narrow what Slurm's commands show or cancel."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SINFO_", "SQUEUE_", "SCANCEL_"))
    }
