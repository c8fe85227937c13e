"""`samescore doctor`: start as a real job would, and report what each rank found."""

import json
import os
import platform
import socket
import sys
import time
import warnings
from dataclasses import asdict
from importlib import metadata
from typing import Annotated, Any

import typer

from samescore._cluster import diagnosis, hardware
from samescore._cluster.devices import MASK, Hardware, allotment, why_no_gpu
from samescore._cluster.diagnosis import Problem, RankFacts
from samescore._comm import Communicator, exchange, has_heartbeat, init, resolve
from samescore._comm.failure import name_ranks
from samescore._comm.world import Session, current_session

_DEADLINE = 300.0
_TEST_BYTES = 1 << 18
_TRIALS = 3


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Also test metrics, a tiny language model and the exchange.")
    ] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    timeout: Annotated[
        float | None, typer.Option(help="Seconds to wait for a rank that is silent or has not started.")
    ] = None,
) -> None:
    """Check the launcher, the devices and the link between ranks. Start it as you would your job."""
    found = hardware.probe()  # This imports torch, as a job would, after which init starts a torch group.
    with warnings.catch_warnings():
        # The report says this once for all ranks.
        warnings.filterwarnings("ignore", "A GPU was allotted")
        init(device=device, timeout=timeout)
    session = current_session()
    assert session is not None
    report = _examine(session, resolve(None), found)
    if check:
        report["checks"] = _run_checks(session, found, every_gpu=device in ("auto", "cuda"))
    if session.world.rank != 0:
        return
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _render(report)
    if any(each["outcome"] == "failed" for each in report.get("checks", ())):
        raise typer.Exit(1)


def _run_checks(session: Session, found: Hardware, *, every_gpu: bool) -> list[dict[str, Any]]:
    """All ranks' checks, on rank 0. Each rank checks its own device, and a lone process every GPU that it sees."""
    from samescore._cli.self_check import check_devices, check_exchange

    world = session.world
    gpus = [f"cuda:{index}" for index in range(found.gpus)] if every_gpu and world.size == 1 else []
    exchanged = check_exchange(world)

    def tell() -> bytes:
        checks = [*check_devices(gpus or [world.device]), exchanged]
        return json.dumps([{"rank": world.rank, **asdict(each)} for each in checks]).encode()

    told = exchange(resolve(None), tell, b"\n".join, deadline=_DEADLINE)
    return [each for line in told.splitlines() for each in json.loads(line)]


def _examine(session: Session, comm: Communicator, found: Hardware) -> dict[str, Any]:
    facts: list[RankFacts] = []

    def collect(told: list[bytes]) -> bytes:
        for fields in map(json.loads, told):
            facts.append(RankFacts(**fields | {"unusable_gpu": tuple(fields["unusable_gpu"] or ()) or None}))
        return b""

    def tell() -> bytes:
        return json.dumps(asdict(_own_facts(session, found))).encode()

    exchange(comm, tell, collect, deadline=_DEADLINE)
    seconds = min(_timed_exchange(comm) for _ in range(_TRIALS))
    problems = diagnosis.diagnose(facts) if facts else []
    if notice := session.launch.notice:
        problem, _, remedy = notice.partition(". ")
        problems.insert(0, Problem([0], f"{problem}.", remedy))
    if not has_heartbeat(comm):
        problem = "There is no heartbeat, so a dead or frozen rank would be waited for until the deadline."
        remedy = "Let the ranks reach any TCP port on rank 0's host, and set MASTER_ADDR to that host."
        problems.append(Problem(list(range(comm.size)), problem, remedy))
    return {
        "format": 1,
        "launcher": session.world.launcher,
        "reason": session.launch.reason,
        "size": comm.size,
        "transport": getattr(comm, "name", type(comm).__name__),
        "ranks": [
            {key: value for key, value in asdict(rank).items() if key != "unusable_gpu"} for rank in facts
        ],
        "exchange": {"bytes_per_rank": _TEST_BYTES, "seconds": seconds},
        "problems": [asdict(problem) for problem in problems],
    }


def _own_facts(session: Session, found: Hardware) -> RankFacts:
    world = session.world
    unusable = None
    if not found.gpus and (allotment(os.environ) or found.driver):
        why, remedy = why_no_gpu(found, os.environ)
        unusable = f"A GPU {'was allotted' if allotment(os.environ) else 'is present'}, but {why}.", remedy
    torch = sys.modules.get("torch")
    return RankFacts(
        rank=world.rank,
        local_rank=world.local_rank,
        host=socket.gethostname(),
        device=world.device,
        visible_devices=os.environ.get(MASK),
        gpu=hardware.bind(world.device),
        visible_gpus=found.gpus,
        unusable_gpu=unusable,
        cpus=session.cpus,
        threads=torch.get_num_threads() if torch else None,
        versions={"python": platform.python_version(), "torch": found.torch}
        | {package: _version(package) for package in ("samescore", "numpy")},
    )


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _timed_exchange(comm: Communicator) -> float:
    start = time.perf_counter()
    exchange(comm, lambda: bytes(_TEST_BYTES), lambda parts: parts[-1], deadline=_DEADLINE)
    return time.perf_counter() - start


def _render(report: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(f"Launcher: {report['launcher']} ({report['reason']})")
    if report["size"] == 1:
        console.print("One process, so there is nothing to exchange.")
    else:
        console.print(
            f"{report['size']} ranks over {report['transport']}. A test exchange of {_TEST_BYTES >> 10} KiB "
            f"from each took {report['exchange']['seconds'] * 1000:.1f} ms."
        )
    table = Table(box=None, pad_edge=False)
    for heading in ("rank", "host", "local rank", "visible devices", "device", "CPUs"):
        table.add_column(heading, overflow="fold")
    for rank in report["ranks"]:
        mask = "(unset)" if rank["visible_devices"] is None else rank["visible_devices"] or "(none)"
        table.add_row(
            *map(str, (rank["rank"], rank["host"], rank["local_rank"], mask, rank["device"], rank["cpus"]))
        )
    console.print()
    console.print(table)
    for problem in report["problems"]:
        where = "" if len(problem["ranks"]) == report["size"] else f" on {name_ranks(problem['ranks'])}"
        console.print(f"\nProblem{where}: {problem['problem']}", style="yellow")
        console.print(f"Remedy: {problem['remedy']}")
    if not report["problems"]:
        console.print("\nNo problems found.")
    if "checks" in report:
        versions = report["ranks"][0]["versions"] | {
            name: _version(name) for name in ("numba", "transformers")
        }
        console.print(f"\n{', '.join(f'{name} {version}' for name, version in versions.items() if version)}")
        for each in report["checks"]:
            outcome = "FAILED" if each["outcome"] == "failed" else each["outcome"]
            console.print(
                f"rank {each['rank']}, {each['device']}, {outcome}: {each['claim']} ({each['detail']})."
            )
