"""The decisions about GPUs are pure functions, so they are tested here for machines that this one is not."""

import subprocess
import sys
from dataclasses import replace

import pytest

from samescore._cluster import cpus, thread_environment, visible_devices
from samescore._cluster.devices import MASK, Hardware, checked_request, choose_backend, decide
from samescore._cluster.diagnosis import RankFacts, diagnose
from samescore._errors import DeviceError, InputError
from tests.ranks import clean_environment

CPU_BUILD = Hardware(torch="2.13.0+cpu", driver=True)
NO_DRIVER = Hardware(torch="2.13.0", cuda_build=True)
OLD_DRIVER = replace(NO_DRIVER, driver=True)


@pytest.mark.parametrize(
    ("mask", "count"),
    [
        ("GPU-aaaa,GPU-bbbb", 2),
        ("MIG-cccc", 1),
        ("", 0),
        ("-1", 0),
        ("NoDevFiles", 0),
        ("5, 2", 2),
        ("0,x,1", 1),
    ],
)
def test_a_mask_holds_numbers_uuids_or_mig_names(mask, count):
    assert len(visible_devices({MASK: mask})) == count


@pytest.mark.parametrize(
    ("request_", "local_rank", "mask", "device"),
    [
        ("auto", 1, "5,2", "cuda:1"),
        ("cuda", 3, "3", "cuda:0"),
        ("cuda", 2, "0,1", "cuda:0"),
        ("cuda:1", 0, "GPU-a,GPU-b", "cuda:1"),
        ("cpu", 0, "0", "cpu"),
    ],
)
def test_local_ranks_take_the_visible_gpus_in_turn(request_, local_rank, mask, device):
    choice = decide(request_, local_rank, replace(OLD_DRIVER, gpus=len(mask.split(","))), {MASK: mask})
    assert (choice.device, choice.warning) == (device, None)


@pytest.mark.parametrize(
    ("request_", "hardware", "env", "why"),
    [
        ("cuda", Hardware(), {}, "torch is not installed"),
        ("cuda", CPU_BUILD, {MASK: "0"}, "CPU build"),
        ("cuda", OLD_DRIVER, {MASK: ""}, "hides every GPU"),
        ("cuda", CPU_BUILD, {MASK: ""}, "hides every GPU, and torch .* CPU build"),
        ("cuda:0", NO_DRIVER, {}, "no GPU driver"),
        ("cuda", OLD_DRIVER, {MASK: "9"}, "no GPU under CUDA_VISIBLE_DEVICES=9"),
        ("cuda:5", replace(OLD_DRIVER, gpus=2), {MASK: "5,2"}, "2 GPUs are visible"),
        ("mps", CPU_BUILD, {}, "Mac"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_that_says_why(request_, hardware, env, why):
    with pytest.raises(DeviceError, match=why):
        decide(request_, 0, hardware, env)


def test_auto_takes_cuda_then_mps_then_the_cpu():
    machines = [Hardware(gpus=1, mps=True), Hardware(mps=True), Hardware()]
    assert [decide("auto", 0, machine, {}).device for machine in machines] == ["cuda:0", "mps", "cpu"]


@pytest.mark.parametrize(
    ("env", "warns"),
    [
        ({MASK: "1"}, True),
        ({"SLURM_STEP_GPUS": "0"}, True),
        ({"SLURM_GPUS_ON_NODE": "0"}, False),
        ({MASK: "", "SLURM_JOB_GPUS": "0"}, False),
        ({}, False),
    ],
)
def test_auto_warns_only_when_an_allotted_gpu_goes_unused(env, warns):
    assert ("CPU build" in (decide("auto", 0, CPU_BUILD, env).warning or "")) == warns


@pytest.mark.parametrize("request_", ["gpu", "cuda:", "cuda:-1", "CPU", 0, None])
def test_an_unknown_device_is_refused(request_):
    with pytest.raises(InputError, match="auto, cpu, cuda"):
        checked_request(request_)


@pytest.mark.parametrize(
    ("gpus", "backend"),
    [
        (["GPU-a", "GPU-b"], "nccl"),
        (["GPU-a", "GPU-b", "GPU-b"], "gloo"),
        (["GPU-a", None], "gloo"),
        (["MIG-a", "MIG-b"], "gloo"),
        ([None, None], "gloo"),
    ],
)
def test_nccl_needs_a_whole_gpu_for_each_rank(gpus, backend):
    assert choose_backend(gpus)[0] == backend


def test_one_process_on_the_cpu_loads_no_torch_and_says_what_auto_chose():
    code = (
        "import sys; from samescore import _comm; _comm.choose_device('cpu'); _comm.init(device='cpu');"
        "_comm.resolve(None); assert 'torch' not in sys.modules; sys.modules['torch'] = None;"
        "import samescore._comm.startup.start as start; start._shut_down(); print(_comm.choose_device('auto'))"
    )
    env = clean_environment(CUDA_VISIBLE_DEVICES="")
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("cpu\n", "samescore: Using cpu: no GPU can be used.\n")


@pytest.mark.parametrize(
    ("on_host", "limit", "env", "expected"),
    [
        ([range(64)] * 8, None, {}, 8),
        ([range(6)] * 3, None, {}, 2),
        ([range(4), range(4, 64)], None, {}, 4),
        ([range(64)] * 2, 6.0, {}, 3),
        ([range(64)] * 2, None, {"SLURM_CPUS_PER_TASK": "5"}, 5),
        ([range(64)] * 2, None, {"SLURM_CPUS_ON_NODE": "12"}, 6),
        ([range(2)] * 5, 0.5, {}, 1),
    ],
)
def test_a_ranks_cpus_are_the_tightest_of_affinity_quota_and_allocation(on_host, limit, env, expected):
    assert cpus.share(on_host[0], on_host, limit, env) == expected


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "400000 100000"}, 2.5),
        (
            "3:memory:/\n2:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_cpu_quota_is_found(tmp_path, groups, files, expected):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus.quota(tmp_path) == expected


def test_the_thread_variables_fix_numbas_count():
    code = "import numba; print(numba.config.NUMBA_NUM_THREADS)"
    env = clean_environment(**thread_environment(3))
    assert subprocess.check_output([sys.executable, "-c", code], env=env, timeout=60) == b"3\n"


def facts(*changes):
    healthy = {
        "host": "a",
        "visible_devices": None,
        "visible_gpus": 2,
        "unusable_gpu": None,
        "cpus": 4,
        "threads": 4,
    }
    return [
        RankFacts(
            **healthy
            | {"rank": rank, "local_rank": rank, "device": f"cuda:{rank}", "gpu": f"GPU-{rank}"}
            | {"versions": {"torch": "2.13.0"}}
            | change
        )
        for rank, change in enumerate(changes)
    ]


ON_CPU = {"device": "cpu", "gpu": None, "visible_gpus": 0}


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        (facts({}, {}), []),
        (facts({}), [([0], "Only 1 of the 2")]),
        (facts({}, {}, {"gpu": "GPU-0"}), [([0, 2], "share one GPU")]),
        (
            facts({}, {}, ON_CPU | {"unusable_gpu": ("No.", "Mend it.")}),
            [([2], "No."), ([2], "kinds of device")],
        ),
        (facts(ON_CPU, ON_CPU | {"threads": 8}), [([1], "8 threads"), ([1], "differ in their threads")]),
        (facts({}, {"versions": {"torch": "2.4.0"}}), [([1], "versions of torch (2.13.0, 2.4.0)")]),
    ],
)
def test_the_doctor_names_each_problem_with_its_ranks_and_a_remedy(ranks, expected):
    problems = diagnose(ranks)
    assert [problem.ranks for problem in problems] == [ranks for ranks, _ in expected]
    assert all(
        words in found.problem and found.remedy for found, (_, words) in zip(problems, expected, strict=True)
    )
