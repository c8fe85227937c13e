"""The Slurm executor. The slow tests use a real cluster, which has no accounting."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import yaml

import samescore as ss
from samescore._cluster import notices
from samescore._cluster.devices import MASK
from samescore._suite.executors import slurm as executing
from samescore._suite.executors import slurm_commands, slurm_worker
from samescore._suite.executors.executor import Command, Needs
from samescore._suite.executors.settings import SlurmSettings
from samescore._suite.executors.slurm import SlurmExecutor
from samescore._suite.executors.slurm_commands import Job, ask
from tests.comm.launch import slurm
from tests.suite.waiting import are_gone, end_of, until, words_in

PARTITIONS = """
MaxArraySize=3
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=short Nodes=ALL MaxTime=30
PartitionName=requeuing Nodes=node1 PriorityTier=1 PreemptMode=REQUEUE
PartitionName=cancelling Nodes=node1 PriorityTier=1 PreemptMode=CANCEL
PartitionName=gracious Nodes=node1 PriorityTier=1 PreemptMode=REQUEUE GraceTime=60
PartitionName=urgent Nodes=node1 PriorityTier=9
"""
SINFO = """\
cpu*|up|1-00:00:00|32|64000|(null)
gpu|up|4:00:00|64|512000|gpu:a100:4(S:0-1)
gpu|up|4:00:00|8|32000|gpu:t4:8
old|inactive|infinite|8|32000|gpu:1
"""
STAY = "echo $SLURM_JOB_ID $$; exec sleep 600"
# The first run stays, and the second fails for a reason of its own, which is no cause to requeue it again.
TWICE = 'echo $SLURM_JOB_ID; [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600; exit 3'


@pytest.fixture(scope="module")
def daemons():
    if reason := slurm.obstacle():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with slurm.cluster(PARTITIONS) as variables:
        yield variables


@pytest.fixture
def cluster(daemons, monkeypatch):
    for name, value in daemons.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(executing, "_FIRST_POLL", 0.5)
    monkeypatch.setattr(executing, "_PAUSES", (0.1,) * 5)
    monkeypatch.setattr(slurm_worker, "_GRACE", 1)


@pytest.fixture
def described(monkeypatch):
    """A cluster with more variety than the real one, of which only the answer of sinfo exists."""
    monkeypatch.setattr("shutil.which", str)
    monkeypatch.setattr(slurm_commands, "ask", lambda *_: SINFO)
    notices.say_once.cache_clear()


def executor(folder, device="auto", threads=1, **settings):
    return SlurmExecutor(
        SlurmSettings(**settings), workers=None, device=device, threads=threads, folder=folder
    )


def start(on, script, *logs, gpus=0):
    return on.start("test", [Command(["sh", "-c", script], log) for log in logs], Needs(gpus))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time: 1:30:00", 'time is 5400. .* in quotes, as "1:30:00"'),
        ("time: soon", "time is 'soon'"),
        ("time: 0m", "time is '0m'"),
        ("memory: '32'", "a unit, as 32G"),
        ("cpus: 0", "at least 1"),
        ('account: "a\\nreboot"', "one line of text"),
        ('options: {comment: "a\\nreboot"}', "one line of text"),
        ("options: {--mail-user: me}", "without the dashes"),
        ("options: {mem: 3G}", "the setting `memory`"),
        ("options: {gpus: 2}", "Give each model its `gpus`"),
        ("options: {array: 0-9}", "Leave it out"),
    ],
)
def test_bad_settings_are_refused(text, message):
    with pytest.raises(ss.InputError, match=message):
        SlurmSettings(**yaml.safe_load(text))


@pytest.mark.parametrize(
    ("settings", "gpus", "message"),
    [
        ({"partition": "gpus"}, 0, "no partition 'gpus'. Did you mean 'gpu'?"),
        ({"partition": "old"}, 0, "takes no jobs"),
        ({"time": "1d1m"}, 0, "partition cpu allows 1,440 minutes"),
        ({"threads": 33}, 0, "--threads is 33, but no node .* more than 32"),
        ({"memory": "63G"}, 0, "more than 64000M"),
        ({"device": "cuda"}, 1, "partition cpu has no GPUs"),
        ({"device": "cuda:1"}, 1, "Slurm chooses"),
        ({"partition": "gpu"}, 9, "the model m 9 GPUs: .* more than 8"),
        ({"partition": "gpu", "cpus": 9}, 5, "more than 4"),
        ({"partition": "gpu", "gpu_type": "a100"}, 5, "5 a100 GPUs: .* more than 4"),
        ({"partition": "gpu", "gpu_type": "A100"}, 1, "Did you mean 'a100'"),
    ],
)
def test_what_no_node_can_meet_is_refused(described, tmp_path, settings, gpus, message):
    with pytest.raises(ss.SameScoreError, match=message):
        executor(tmp_path, **settings).check({"the model m": gpus})


def test_a_partition_without_gpus_runs_on_the_cpu_and_says_so(described, tmp_path, caplog):
    executor(tmp_path).check({"the model m": 2})
    assert caplog.messages == ["There is no GPU in the Slurm partition cpu, so the work runs on the CPU."]
    assert executor(tmp_path).describe(2) == "cpu in the Slurm partition cpu"
    assert executor(tmp_path, partition="cpu,gpu").describe(2) == "2 GPUs in the Slurm partition cpu,gpu"


@pytest.mark.parametrize("name", ["50%j", "a\nreboot", "a\\b"])
def test_a_folder_that_slurm_would_misread_is_refused(described, tmp_path, name):
    with pytest.raises(ss.InputError, match="Give --out a path without"):
        executor(tmp_path / name).check({})


@pytest.mark.parametrize(
    ("settings", "needs", "asked"),
    [
        ({}, Needs(0), (None, 1)),
        ({"partition": "gpu"}, Needs(2, 4 * 2**30), ("16384M", 4)),  # Twice 4 GiB, and 8 GiB to spare.
        ({"partition": "gpu"}, Needs(8, 40 * 2**30), (None, 8)),  # More than the t4 nodes have.
        ({"memory": "1G", "cpus": 1}, Needs(0, 2**30), ("1G", 1)),
        ({"options": {"mem-per-cpu": "2G"}}, Needs(0, 2**30), (None, 1)),
    ],
)
def test_a_job_asks_for_the_memory_and_cpus_that_its_model_needs(described, tmp_path, settings, needs, asked):
    parameters = executor(tmp_path, **settings)._parameters("the model m", needs)
    assert (parameters["mem"], parameters["cpus_per_task"]) == asked


def test_the_default_time_suits_each_of_several_partitions(described, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm_commands, "ask", lambda *_: SINFO + "debug|up|30:00|8|32000|(null)")
    assert executor(tmp_path, partition="cpu,debug")._parameters("m", Needs(0))["time"] == 30


@pytest.mark.parametrize(
    ("reason", "has_one_partition", "seconds", "state"),
    [
        ("InvalidAccount", True, 31, "queued"),  # Slurm 23.11 without accounting, until the backfill pass.
        ("InvalidAccount", True, 121, "died"),
        ("PartitionTimeLimit", True, 121, "died"),
        ("PartitionTimeLimit", False, 9999, "queued"),
    ],
)
def test_a_reason_to_wait_must_last_before_a_job_is_given_up(
    described, monkeypatch, reason, has_one_partition, seconds, state
):
    worker, start = slurm_worker.SlurmWorker("7", None, None, has_one_partition), time.monotonic()
    for now in (start, start + seconds):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: now)  # noqa: B023
            worker.update(Job("PENDING", 0, "", reason, was_preempted=False))
    assert worker.status().state == state


@pytest.mark.slow
def test_squeue_is_asked_seldom(daemons, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", daemons["SLURM_CONF"])
    asked, jobs_now = [], slurm_commands.jobs
    monkeypatch.setattr(slurm_commands, "jobs", lambda: asked.append(None) or jobs_now())
    begun = time.monotonic()
    with executor(tmp_path) as jobs:
        start(jobs, "sleep 2; echo over", tmp_path / "log")
        words_in(tmp_path / "log")
        assert len(asked) <= (time.monotonic() - begun) / 10


@pytest.mark.slow
def test_arrays_are_split_at_the_clusters_limit_and_keep_off_avoided_nodes(cluster, tmp_path):
    logs = [tmp_path / f"{number}.log" for number in range(4)]
    commands = [Command(["sh", "-c", "echo $SLURMD_NODENAME"], log) for log in logs]
    with executor(tmp_path, options={"exclude": "node1"}) as jobs:
        workers = jobs.start("test", commands, Needs(0, avoid=frozenset({"node2"})))
        assert [(end_of(worker).state, worker.place) for worker in workers] == [("ended", ["node3"])] * 4
        assert not jobs.has_place(Needs(0, avoid=frozenset(slurm.NODES)))
    assert [words_in(log) for log in logs] == [["node3"]] * 4


@pytest.mark.slow
def test_an_sbatch_that_times_out_is_tried_again_and_leaves_no_job_behind(cluster, monkeypatch, tmp_path):
    """As on a busy controller, the job is queued although sbatch reports a failure."""
    (tmp_path / "sbatch").write_text(f"""#!/bin/sh
        mkdir {tmp_path}/tried 2>/dev/null || exec {shutil.which("sbatch")} "$@"
        {shutil.which("sbatch")} --hold "$@" >/dev/null
        echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2
        exit 1
    """)
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with executor(tmp_path, partition="short") as jobs:
        (worker,) = start(jobs, "true", tmp_path / "log")
        assert end_of(worker).state == "ended"
    assert (tmp_path / "tried").exists()
    assert not ask("squeue", "--noheader", "--partition=short")


@pytest.mark.slow
def test_an_array_gets_its_resources_and_users_text_stays_text(cluster, monkeypatch, tmp_path):
    text = 'it\'s "$(touch obeyed)" `touch obeyed`; # é'
    folder = tmp_path / text
    monkeypatch.chdir(tmp_path)
    # As inside an allocation.
    for name, value in {
        MASK: "5,7",
        "SLURM_JOB_ID": "99",
        "SLURM_NTASKS": "3",
        "SLURM_MEM_PER_CPU": "9",
    }.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    code = "import json, os, sys; print(json.dumps([sys.argv[1], os.getcwd(), dict(os.environ)]))"
    commands = [Command([sys.executable, "-c", code, text], folder / f"{number}.log") for number in range(3)]
    settings = {
        "partition": "short",
        "memory": "1G",
        "setup": ["export READY=yes"],
        "options": {"comment": text},
    }
    with executor(folder, threads=2, **settings) as jobs:
        jobs.check({"the model m": 2})
        workers = jobs.start(f"{text}\ntouch obeyed", commands[:2], Needs(2)) + jobs.start(
            "bleu", commands[2:], Needs(0)
        )
        assert (jobs.room(Needs(1)), dict(os.environ)) == (1, before)
        assert [end_of(worker) for worker in workers] == [("ended", "")] * 3
        assert jobs.room(Needs(1)) == 4
    arguments, places, envs = zip(*(json.loads(each.log.read_text()) for each in commands), strict=True)
    assert (set(arguments), set(places)) == ({text}, {str(tmp_path)})
    assert [env[MASK] for env in envs] == ["0,1", "0,1", ""]
    assert envs[0]["SLURM_ARRAY_JOB_ID"] == envs[1]["SLURM_ARRAY_JOB_ID"]
    assert {(env["READY"], env["OMP_NUM_THREADS"], ss.detect(env).launcher) for env in envs} == {
        ("yes", "2", "local")
    }
    asked = ask(
        "squeue", "--noheader", "--states=all", "--format=%P %l %c %m %k", f"--jobs={envs[2]['SLURM_JOB_ID']}"
    )
    assert asked == f"short 30:00 2 1G {text}\n"
    assert not [*tmp_path.rglob("obeyed"), *folder.glob("*.pkl")]


@pytest.mark.slow
def test_the_real_cluster_refuses(cluster, tmp_path):
    with pytest.raises(ss.InputError, match="has more than 2"):
        executor(tmp_path).check({"the model m": 3})
    with pytest.raises(ss.InputError, match="allows 30 minutes"):
        executor(tmp_path, partition="short", time="1h").check({})
    with (
        executor(tmp_path, constraint="quantum") as jobs,
        pytest.raises(ss.InputError, match="Invalid feature"),
    ):
        start(jobs, "true", tmp_path / "log")
    assert not [*tmp_path.glob("*.pkl")]


@pytest.mark.slow
def test_every_kind_of_death_is_noticed(cluster, tmp_path):
    logs = [tmp_path / name for name in ("cancelled", "killed", "crashed", "setup")]
    with executor(tmp_path) as jobs, executor(tmp_path, setup=["echo no such module; exit 7"]) as broken:
        workers = (
            start(jobs, STAY, *logs[:2]) + start(jobs, "exit 3", logs[2]) + start(broken, "true", logs[3])
        )
        words_in(logs[0])
        ask("scancel", workers[0].id)
        task = psutil.Process(int(words_in(logs[1])[1]))
        for process in (task.parent(), task):
            process.kill()
        reasons = [end_of(worker).reason for worker in workers]
    expected = ("was cancelled", "was killed by signal 9", "exited with status 3", "exited with status 7")
    for reason, beginning in zip(reasons, expected, strict=True):
        assert re.fullmatch(rf"{beginning}.* Its Slurm job was [\d_]+, on node\d\.", reason)
    assert "no such module" in logs[3].read_text()


@pytest.mark.slow
def test_a_lost_node_is_noticed(cluster, tmp_path):
    with executor(tmp_path, options={"no-requeue": True, "nodelist": "node3"}) as jobs:
        (worker,) = start(jobs, STAY, tmp_path / "log")
        words_in(tmp_path / "log")
        ask("scontrol", "update", "NodeName=node3", "State=DOWN", "Reason=test")
        assert end_of(worker).reason.startswith("lost its node.")


@pytest.mark.slow
@pytest.mark.parametrize("partition", ["short", "requeuing", "cancelling", "gracious"])
def test_a_job_is_requeued_at_its_time_limit_and_on_preemption(cluster, tmp_path, partition):
    log = tmp_path / "log"
    with executor(tmp_path, partition=partition) as jobs:
        (worker,) = start(jobs, TWICE, log)
        (job,) = words_in(log)
        until(lambda: worker.status().state == "running")
        if partition == "short":
            ask("scancel", "--signal=USR2", job)  # As Slurm does shortly before the limit.
        else:
            ask("sbatch", "--partition=urgent", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true")
        until(lambda: worker.status().state != "running")
        assert (worker.status().state, jobs.room(Needs(0))) == ("queued", 3)
        time.sleep(2)  # A node refuses a job within the second in which its credential was revoked.
        ask("scontrol", "update", f"JobId={job}", "StartTime=now")  # Otherwise it waits for two minutes.
        assert end_of(worker).reason.startswith("exited with status 3")
    assert log.read_text().splitlines().count(job) == 2


@pytest.mark.slow
def test_a_job_that_can_never_start_is_not_waited_for(cluster, tmp_path):
    with executor(tmp_path, partition="short", time="1h") as jobs:
        (worker,) = start(jobs, "true", tmp_path / "log")
        assert "PartitionTimeLimit" in end_of(worker).reason
    assert not ask("squeue", "--noheader", "--partition=short")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_job_outlives_the_coordinator(cluster, tmp_path, number):
    code = f"""
import signal, time
from samescore._suite.executors.slurm import Command, Needs, Path, SlurmExecutor, SlurmSettings
signal.signal(signal.SIGINT, signal.default_int_handler)
settings = SlurmSettings(partition="requeuing", cpus=4)  # It has room for one, so the other waits.
with SlurmExecutor(settings, workers=2, device="cpu", threads=1, folder=Path("slurm")) as jobs:
    jobs.start("test", [Command(["sh", "-c", {STAY!r}], Path("log"))] * 2, Needs(0))
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as coordinator:
        try:
            _, pid = words_in(tmp_path / "log")
        finally:
            coordinator.send_signal(number)
    until(lambda: are_gone([pid]) and not ask("squeue", "--noheader", "--partition=requeuing"))
