import itertools
import shutil
import subprocess

import pytest
from hypothesis import strategies as st

from samescore._cluster import detect, detect_ranks
from samescore._cluster.hostlist import expand_counts, expand_hosts
from samescore._errors import InputError
from tests.cluster.test_detect import BATCH, HYDRA, JSRUN, OPENMPI, RANKS, STEP, TORCHRUN
from tests.fuzz.budget import fuzz
from tests.fuzz.mutation import edited

PIECES = st.sampled_from(
    [*"[],-()x 019\n٣²\udc80", "[0-9999999]", "(x99999999999)", "-99999999999", "(x0)", "0,"]
)
WORDS = st.sampled_from(["n", "gpu-a", "r1n", "c0", "x.y_", "node00"])
LAUNCHES = [
    STEP,
    BATCH,
    RANKS,
    TORCHRUN,
    OPENMPI,
    HYDRA,
    JSRUN,
]
RARER = {
    "LOCAL_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "3",
    "PMIX_NAMESPACE": "prterun-1@1",
    "PMIX_RANK": "1",
    "PMI_KVSNAME": "kvs_1",
    "SLURM_DISTRIBUTION": "arbitrary",
    "LSB_HOSTS": "a b b",
    "LSB_JOBINDEX": "2",
}


@st.composite
def brackets(draw):
    spans = draw(
        st.lists(
            st.tuples(st.integers(0, 1001), st.integers(0, 3), st.integers(1, 4)), min_size=1, max_size=3
        )
    )
    ranges = (f"{low:0{width}}" + f"-{low + more:0{width}}" * bool(more) for low, more, width in spans)
    return f"[{','.join(ranges)}]"


PATTERNS = WORDS | st.lists(st.tuples(WORDS, brackets()).map("".join), min_size=1, max_size=3).map("".join)
HOST_LISTS = st.lists(PATTERNS, min_size=1, max_size=3).map(",".join)


@pytest.fixture(scope="module")
def scontrol(tmp_path_factory):
    """Slurm's own reading and writing of host lists. It needs settings, but no daemon."""
    if not (program := shutil.which("scontrol")):
        pytest.skip("scontrol is not installed")
    settings = tmp_path_factory.mktemp("slurm") / "slurm.conf"
    settings.write_text("ClusterName=tests\nSlurmctldHost=localhost(127.0.0.1)\n")

    def show(what, text):
        return subprocess.check_output(
            [program, "show", what, text], env={"SLURM_CONF": str(settings)}, text=True
        )

    return show


@fuzz(10, HOST_LISTS)
def test_a_host_list_names_the_hosts_that_slurm_finds_in_it(scontrol, text):
    ours, theirs = expand_hosts(text), scontrol("hostnames", text).split()
    # Only the first host's place matters. Slurm's order for three pairs of brackets is irregular.
    assert (ours[0], sorted(ours)) == (theirs[0], sorted(theirs))


@fuzz(10, st.lists(st.builds("{}{:0{}}".format, WORDS, st.integers(0, 12), st.integers(1, 3)), min_size=1))
def test_hosts_that_slurm_compresses_come_back_in_order(scontrol, hosts):
    assert expand_hosts(scontrol("hostlist", ",".join(hosts))) == hosts


@fuzz(15, st.lists(st.sampled_from([1, 2, 12, 128]), min_size=1, max_size=8), st.data())
def test_every_task_of_a_step_learns_its_place(counts, data):
    runs = [(count, len(list(run))) for count, run in itertools.groupby(counts)]
    layout = ",".join(f"{count}(x{nodes})" if nodes > 1 else str(count) for count, nodes in runs)
    assert expand_counts(layout) == counts
    node = data.draw(st.integers(0, len(counts) - 1))
    local = data.draw(st.integers(0, counts[node] - 1))
    rank = sum(counts[:node]) + local
    step = {
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": local,
        "SLURM_NODEID": node,
        "SLURM_STEP_NUM_TASKS": sum(counts),
        "SLURM_STEP_NODELIST": f"n[08-{7 + len(counts):02}]",
        "SLURM_STEP_TASKS_PER_NODE": layout,
    }
    launch = detect(STEP | {name: str(value) for name, value in step.items()})
    assert (launch.rank, launch.size, launch.address) == (rank, sum(counts), "n08")
    assert (launch.local_rank, launch.local_size) == (local, counts[node])


@st.composite
def environments(draw):
    env = {}
    for launch in draw(st.lists(st.sampled_from([STEP, *LAUNCHES]), min_size=1, max_size=2)):
        env |= launch
    env |= dict(draw(st.lists(st.sampled_from(list(RARER.items())), max_size=3)))
    for name in draw(st.lists(st.sampled_from(sorted(env)), max_size=2)):
        env[name] = draw(st.just("") | edited(env[name], PIECES))
    return env


@fuzz(100, environments())
def test_any_environment_gives_a_possible_place_or_names_a_variable(env):
    try:
        launch, (rank, local_rank) = detect(env), detect_ranks(env)
    except InputError as error:
        problem = str(error)
    else:
        assert 0 <= launch.rank < launch.size
        assert launch.local_size is None or 1 <= launch.local_size <= launch.size
        assert 0 <= (launch.local_rank or 0) < (launch.local_size or launch.size)
        assert launch.port is None or 0 < launch.port < 2**16
        assert min(rank, local_rank) >= 0
        return
    assert any(name in problem for name in env)


@fuzz(50, HOST_LISTS.flatmap(lambda text: edited(text, PIECES)), edited("12(x2),3,1(x40)", PIECES))
def test_a_spoilt_list_is_refused_or_is_free_of_its_syntax(hosts, counts):
    def read(expand, text):
        try:
            return expand(text)
        except ValueError:
            return None

    hosts, counts = read(expand_hosts, hosts), read(expand_counts, counts)
    assert hosts is None or (all(hosts) and not set("".join(hosts)) & set("[], \n"))
    assert counts is None or min(counts) > 0
