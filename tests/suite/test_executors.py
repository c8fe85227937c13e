"""The local executor and its pool of GPUs, on real processes."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pynvml
import pytest

import samescore as ss
from samescore._cluster import notices
from samescore._cluster.devices import MASK, Hardware
from samescore._suite.executors import gpus, local
from samescore._suite.executors.executor import Command, Needs
from samescore._suite.executors.local import LocalExecutor
from samescore._suite.executors.memory import free_memory
from tests.suite.waiting import are_gone, end_of, until, words_in

FAMILY = "sleep 600 & echo $$ $!; wait"
SHOW_MASK = 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"; exec sleep 600'


@pytest.fixture(autouse=True)
def machine_without_gpus(monkeypatch):
    monkeypatch.delenv(MASK, raising=False)
    monkeypatch.setattr(local, "has_driver", lambda: False)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: fail(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    notices.say_once.cache_clear()


def fail(code):
    raise pynvml.NVMLError(code)


def executor(workers=None, device="auto", threads=1):
    return LocalExecutor(workers=workers, device=device, threads=threads)


def start(on, log, script, gpus=0):
    (worker,) = on.start("test", [Command(["sh", "-c", script], log)], Needs(gpus))
    return worker


def test_each_worker_has_gpus_of_its_own_until_it_ends(monkeypatch, tmp_path):
    monkeypatch.setenv(MASK, "5,7,GPU-aaaa")
    with executor() as pool:
        assert [pool.room(Needs(gpus)) for gpus in (0, 1, 2, 3)] == [1, 3, 1, 1]
        assert [pool.describe(gpus) for gpus in (0, 2)] == ["cpu", "2 of the GPUs 5,7,GPU-aaaa"]
        one = start(pool, tmp_path / "one", SHOW_MASK, 1)
        start(pool, tmp_path / "two", SHOW_MASK, 2)
        assert (pool.room(Needs(1)), pool.room(Needs(0))) == (0, 1)
        start(pool, tmp_path / "none", SHOW_MASK, 0)
        assert pool.room(Needs(0)) == 0
        assert [words_in(tmp_path / name) for name in ("one", "two", "none")] == [
            ["[5]"],
            ["[7,GPU-aaaa]"],
            ["[]"],
        ]
        one.stop()
        start(pool, tmp_path / "again", "echo $CUDA_VISIBLE_DEVICES", 1)
        assert words_in(tmp_path / "again") == ["5"]
        until(lambda: pool.room(Needs(1)) == 1)


@pytest.mark.parametrize(
    ("mask", "device", "seen"),
    [("5,7", "cpu", "[]"), ("5,7", "cuda:1", "[7]"), (None, "auto", "[unset]"), ("5,7", "mps", "[5,7]")],
)
def test_the_device_decides_the_mask(monkeypatch, tmp_path, mask, device, seen):
    if mask:
        monkeypatch.setenv(MASK, mask)
    with executor(device=device) as pool:
        assert pool.room(Needs(1)) == 1
        start(pool, tmp_path / "log", SHOW_MASK, 1)
        assert (words_in(tmp_path / "log"), pool.room(Needs(1))) == ([seen], 0)


def test_workers_are_capped_by_the_flag_and_by_the_pool(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv(MASK, "5,7")
    assert (executor(1).room(Needs(1)), executor(3, "cpu").room(Needs(1))) == (1, 3)
    with executor(3) as pool:
        assert (pool.room(Needs(1)), pool.room(Needs(0))) == (2, 3)
        start(pool, tmp_path / "log", SHOW_MASK, 1)
        assert (pool.room(Needs(1)), pool.room(Needs(0))) == (1, 2)
    assert "--workers is 3, but the GPUs 5,7 can serve only 2" in caplog.text
    assert "no GPU driver was found, so the work runs on the CPU" in caplog.text


def test_running_on_the_cpu_is_said_once(tmp_path, caplog):
    with executor(2) as pool:
        pool.check({"the model big": 8})
        for _ in range(2):
            start(pool, tmp_path / "log", "true", 8)
    assert caplog.messages == ["There is no GPU, so the work runs on the CPU."]


def test_a_pool_that_torch_cannot_use_is_no_secret_under_auto(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv(MASK, "5")
    monkeypatch.setattr(local, "has_driver", lambda: True)
    monkeypatch.setattr(gpus, "_seen_by_torch", lambda _: Hardware(torch="2.4+cpu", driver=True))
    with executor() as pool:
        start(pool, tmp_path / "log", "true", 1)
        until(lambda: "torch 2.4+cpu is a CPU build" in caplog.text)


def test_what_the_pool_cannot_give_is_refused(monkeypatch):
    monkeypatch.setenv(MASK, "5,7")
    with pytest.raises(ss.InputError, match="the model big 3 GPUs: the pool has only the GPUs 5,7"):
        executor().check({"the scorer bleu": 0, "the model big": 3})
    with pytest.raises(ss.DeviceError, match="cuda:2 does not exist"):
        executor(device="cuda:2").check({})
    monkeypatch.setattr(gpus, "_seen_by_torch", lambda _: Hardware(gpus=1, torch="2.4", cuda_build=True))
    with pytest.raises(ss.DeviceError, match="only 1 of the GPUs 5,7"):
        executor(device="cuda").check({"the model m": 1})


def test_gpus_that_only_torch_knows_serve_under_cuda(monkeypatch):
    monkeypatch.setattr(gpus, "_seen_by_torch", lambda _: Hardware(gpus=2, torch="2.4+rocm", cuda_build=True))
    assert executor(device="cuda").describe(1) == "1 of the GPUs 0,1"


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["", "GPU-00000000"])
def test_cuda_stops_without_a_usable_gpu_and_leaves_torch_to_a_child(mask):
    code = """
import sys
from samescore._suite.executors.local import LocalExecutor
try:
    LocalExecutor(workers=None, device="cuda", threads=1).check({"the model m": 1})
finally:
    print("torch" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {MASK: mask}, capture_output=True, text=True
    )
    assert "DeviceError: No GPU can be used" in done.stderr
    assert done.stdout == "False\n"


def test_nvml_gives_uuids_and_mig_instances(monkeypatch):
    cards = ["GPU-old", None, "GPU-split", "GPU-whole"]
    modes = {"GPU-split": [1, 1], "GPU-whole": [0, 1]}
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: cards[index] or fail(pynvml.NVML_ERROR_NO_PERMISSION),
        "nvmlDeviceGetMigMode": lambda card: modes.get(card) or fail(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "nvmlDeviceGetMaxMigDeviceCount": lambda _: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda _, index: (
            f"MIG-{index}" if index in (0, 2) else fail(pynvml.NVML_ERROR_NOT_FOUND)
        ),
        "nvmlDeviceGetUUID": str,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    assert gpus.find_gpus() == ["GPU-old", "MIG-0", "MIG-2", "GPU-whole"]
    monkeypatch.setenv(MASK, "")
    assert gpus.find_gpus() == []


def test_a_worker_is_no_rank_and_has_fixed_threads_and_no_input(monkeypatch, tmp_path):
    launchers = "RANK WORLD_SIZE LOCAL_RANK TORCHELASTIC_RUN_ID SLURM_STEP_NUM_TASKS SLURM_PROCID PMI_RANK"
    for name in [*launchers.split(), "OMPI_COMM_WORLD_RANK", "JSM_NAMESPACE_RANK"]:
        monkeypatch.setenv(name, "2")
    log = tmp_path / "log"
    log.write_text("earlier\n")
    code = "import json, os, sys; print(json.dumps([sys.stdin.read(), dict(os.environ)]), file=sys.stderr)"
    with executor(threads=3) as pool:
        (worker,) = pool.start("test", [Command([sys.executable, "-c", code], log)], Needs(0))
        assert end_of(worker) == ("ended", "")
    earlier, line = log.read_text().splitlines()
    text, env = json.loads(line)
    assert (earlier, text, env["OMP_NUM_THREADS"], ss.detect(env).launcher) == ("earlier", "", "3", "local")


@pytest.mark.parametrize(
    ("last", "reason"), [("exit 3", "exited with status 3."), ("kill -9 $$", "was killed by signal 9")]
)
def test_a_death_has_a_reason_and_leaves_no_child(tmp_path, last, reason):
    with executor() as pool:
        status = end_of(start(pool, tmp_path / "log", f"sleep 600 & echo $!; {last}"))
        assert status.state == "died"
        assert status.reason.startswith(reason)
        until(lambda: are_gone(words_in(tmp_path / "log")))


def test_a_command_that_cannot_start_has_died(tmp_path):
    with executor() as pool:
        (worker,) = pool.start("test", [Command([str(tmp_path / "absent")], tmp_path / "log")], Needs(0))
        assert "could not be started" in worker.status().reason
        assert pool.room(Needs(0)) == 1


def test_a_frozen_worker_counts_as_dead(monkeypatch, tmp_path):
    monkeypatch.setattr(local, "_FROZEN", 0.1)
    monkeypatch.setattr(local, "_CHECK_INTERVAL", 0.02)
    with executor(2) as pool:
        idle = start(pool, tmp_path / "idle", "sleep 600")
        frozen = start(pool, tmp_path / "log", "echo $$; kill -STOP $$")
        assert "was frozen" in end_of(frozen).reason
        assert are_gone(words_in(tmp_path / "log"))
        assert idle.status().state == "running"


def test_nothing_outlives_the_block(tmp_path):
    before = psutil.Process().children()
    with executor() as pool:
        start(pool, tmp_path / "log", FAMILY)
        family = words_in(tmp_path / "log")
    until(lambda: are_gone(family))
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize("suspended", [False, True])
def test_ctrl_z_is_passed_on_and_nothing_outlives_a_killed_coordinator(tmp_path, suspended):
    code = f"""
import pathlib, time
from samescore._suite.executors.local import Command, Needs, LocalExecutor
with LocalExecutor(workers=1, device="cpu", threads=1) as pool:
    pool.start("test", [Command(["sh", "-c", {FAMILY!r}], pathlib.Path("log"))], Needs(0))
    print(flush=True)
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE) as coordinator:
        try:
            coordinator.stdout.readline()
            family = [*words_in(tmp_path / "log"), coordinator.pid]

            def stopped():
                return {psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED for pid in family}

            coordinator.send_signal(signal.SIGTSTP)
            until(lambda: stopped() == {True})
            if not suspended:
                coordinator.send_signal(signal.SIGCONT)
                until(lambda: stopped() == {False})
            everyone = [child.pid for child in psutil.Process(coordinator.pid).children(recursive=True)]
        finally:
            coordinator.kill()
    until(lambda: are_gone(everyone))


def test_a_signal_inside_popens_poll_does_not_block_the_end(tmp_path):
    """A handler that raises right after `poll` has taken its lock leaves it taken, as here."""
    with executor() as pool:
        worker = start(pool, tmp_path / "log", "exec sleep 600")
        for process in (worker.process, worker._cleanup._shell):
            process._waitpid_lock.acquire()
    assert are_gone([worker.process.pid, worker._cleanup._shell.pid])


def test_without_gpus_a_model_gets_as_many_workers_as_cores_and_memory_allow(monkeypatch, tmp_path):
    gib = 2**30
    monkeypatch.setattr(local, "usable_cpus", lambda: 8)
    monkeypatch.setattr(local, "free_memory", lambda: 20 * gib)
    # A worker is given twice its weights and 2 GiB.
    rooms = [
        executor(device="cpu").room(Needs(1, weights)) for weights in (gib // 8, gib, 50 * gib, 2**20, None)
    ]
    assert (rooms, executor(device="cpu", threads=4).room(Needs(1, gib))) == ([8, 5, 1, 1, 1], 2)
    with executor(device="cpu") as pool:
        pool.start("test", [Command(["sleep", "600"], tmp_path / "log")], Needs(1, 5 * gib))
        assert [pool.room(Needs(1, weights)) for weights in (gib, 5 * gib, None)] == [2, 0, 0]


def test_free_memory_is_the_least_that_the_machine_and_the_control_groups_leave(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 8000 kB",
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": "5000000",
    }
    assert free_memory(tmp_path) == 0
    for (name, text), left in zip(files.items(), [8000 * 1024] * 3 + [5000000], strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        assert free_memory(tmp_path) == left
