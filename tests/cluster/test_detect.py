import pytest

from samescore._cluster import detect, detect_ranks
from samescore._cluster.hostlist import expand_counts, expand_hosts
from samescore._errors import InputError

# Rank 3 of `srun -N3 -n5`, in a job of four nodes.
STEP = {
    "SLURM_JOB_ID": "41",
    "SLURM_JOB_NODELIST": "node[0-3]",
    "SLURM_NTASKS": "5",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "1",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_STEP_NODELIST": "node[1-3]",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
}
BATCH = {"SLURM_JOB_ID": "41", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
RANKS = {"RANK": "6", "WORLD_SIZE": "8", "LOCAL_RANK": "2"}
TORCHRUN = RANKS | {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "head", "MASTER_PORT": "29500"}
OPENMPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "6", "OMPI_COMM_WORLD_LOCAL_RANK": "2"}
HYDRA = {"PMI_RANK": "5", "PMI_SIZE": "6", "MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "3"}
JSRUN = {
    "LSB_JOBID": "77",
    "LSB_MCPU_HOSTS": "batch3 1 a01n02 42 a01n03 42",
    "JSM_NAMESPACE_RANK": "7",
    "JSM_NAMESPACE_SIZE": "12",
    "JSM_NAMESPACE_LOCAL_RANK": "1",
}


def without(env, name):
    return {key: value for key, value in env.items() if key != name}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ("local", 0, 1, 0, None)),
        ({"WORLD_SIZE": "1", "RANK": ""}, ("local", 0, 1, 0, None)),
        (TORCHRUN, ("torchrun", 6, 8, 2, "head")),
        (STEP | TORCHRUN, ("torchrun", 6, 8, 2, "head")),
        (STEP | RANKS, ("torchrun", 6, 8, 2, "node1")),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "2"} | RANKS, ("torchrun", 6, 8, 2, None)),
        (STEP, ("slurm", 3, 5, 1, "node1")),
        (STEP | {"WORLD_SIZE": "5", "MASTER_ADDR": "head"}, ("slurm", 3, 5, 1, "head")),
        (STEP | {"PMI_RANK": "3", "PMI_SIZE": "5"}, ("slurm", 3, 5, 1, "node1")),
        (OPENMPI, ("openmpi", 5, 6, 2, None)),
        (OPENMPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "6"}, ("openmpi", 5, 6, 2, "127.0.0.1")),
        (STEP | OPENMPI, ("openmpi", 5, 6, 2, None)),
        (BATCH | HYDRA, ("pmi", 5, 6, 2, None)),
        (STEP | HYDRA, ("pmi", 5, 6, 2, None)),
        ({"PMI_RANK": "1", "PMI_SIZE": "3"}, ("pmi", 1, 3, None, None)),
        (JSRUN, ("lsf", 7, 12, 1, "a01n02")),
        (without(JSRUN, "LSB_MCPU_HOSTS") | {"LSB_HOSTS": "a a b b"}, ("lsf", 7, 12, 1, "a")),
        ({"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "head"}, ("env", 1, 2, None, "head")),
        ({"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "localhost"}, ("env", 1, 2, 1, "localhost")),
    ],
)
def test_the_innermost_launcher_decides(env, expected):
    launch = detect(env)
    assert (launch.launcher, launch.rank, launch.size, launch.local_rank, launch.address) == expected


@pytest.mark.parametrize(
    ("env", "word"),
    [
        (BATCH, "srun"),
        (without(BATCH, "SLURM_PROCID"), "srun"),
        (BATCH | {"SLURM_ARRAY_TASK_ID": "4", "SLURM_ARRAY_TASK_COUNT": "3"}, "srun"),
        (STEP | {"SLURM_STEP_ID": "4294967290"}, "srun"),
        ({"LSB_JOBID": "77"}, "jsrun"),
    ],
)
def test_a_job_script_or_shell_is_alone_and_says_how_to_get_ranks(env, word):
    launch = detect(env)
    assert (launch.rank, launch.size) == (0, 1)
    assert word in launch.notice


def test_tasks_per_node_may_be_uneven_and_have_several_digits():
    layout = {"SLURM_STEP_TASKS_PER_NODE": "12(x2),3", "SLURM_STEP_NUM_TASKS": "27"}
    assert detect(STEP | layout | {"SLURM_LOCALID": "11"}).local_size == 12
    assert detect(STEP | layout | {"SLURM_NODEID": "2"}).local_size == 3


def test_jobs_and_steps_get_ports_of_their_own_and_a_given_port_is_kept():
    launches = [
        detect(STEP | {"SLURM_JOB_ID": str(job), "SLURM_STEP_ID": str(step)})
        for job in range(9_000_000, 9_000_040)
        for step in range(40)
    ]
    assert len({launch.port for launch in launches}) == len({launch.job for launch in launches}) == 1600
    assert all(1024 < launch.port < 32768 for launch in launches)
    assert detect(STEP | {"SLURM_PROCID": "2", "SLURM_LOCALID": "0"}).port == detect(STEP).port
    assert detect(STEP | {"MASTER_PORT": "12345"}).port == 12345
    assert detect(JSRUN | {"LSB_JOBINDEX": "1"}).port != detect(JSRUN | {"LSB_JOBINDEX": "2"}).port


@pytest.mark.parametrize(
    ("env", "variable"),
    [
        ({"RANK": "1"}, "WORLD_SIZE"),
        ({"WORLD_SIZE": "2"}, "RANK"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "RANK is 2"),
        ({"RANK": "-1", "WORLD_SIZE": "2"}, "RANK"),
        ({"RANK": "0", "WORLD_SIZE": "0"}, "WORLD_SIZE"),
        ({"RANK": "0", "WORLD_SIZE": "two"}, "WORLD_SIZE is 'two'"),
        (without(TORCHRUN, "LOCAL_RANK"), "LOCAL_RANK"),
        (TORCHRUN | {"LOCAL_WORLD_SIZE": "2"}, "LOCAL_RANK is 2"),
        (TORCHRUN | {"LOCAL_WORLD_SIZE": "9"}, "LOCAL_WORLD_SIZE"),
        (TORCHRUN | {"MASTER_PORT": "http"}, "MASTER_PORT"),
        (TORCHRUN | {"MASTER_PORT": "70000"}, "MASTER_PORT"),
        (without(STEP, "SLURM_PROCID"), "SLURM_PROCID"),
        (without(STEP, "SLURM_STEP_NODELIST"), "SLURM_STEP_NODELIST"),
        (without(STEP, "SLURM_JOB_ID"), "SLURM_JOB_ID"),
        (STEP | {"SLURM_PROCID": "5"}, "SLURM_PROCID"),
        (STEP | {"SLURM_LOCALID": "2"}, "SLURM_LOCALID"),
        (STEP | {"SLURM_NODEID": "3"}, "SLURM_NODEID"),
        (STEP | {"SLURM_STEP_TASKS_PER_NODE": "2(x3)"}, "SLURM_STEP_TASKS_PER_NODE"),
        (STEP | {"SLURM_STEP_TASKS_PER_NODE": "2(x"}, "SLURM_STEP_TASKS_PER_NODE"),
        (STEP | {"SLURM_STEP_NODELIST": "node[1-3"}, "SLURM_STEP_NODELIST"),
        (STEP | {"SLURM_STEP_NODELIST": "node[1-4]"}, "SLURM_STEP_NODELIST"),
        (without(OPENMPI, "OMPI_COMM_WORLD_SIZE"), "OMPI_COMM_WORLD_SIZE"),
        (without(HYDRA, "PMI_RANK"), "PMI_RANK"),
        (without(JSRUN, "JSM_NAMESPACE_SIZE"), "JSM_NAMESPACE_SIZE"),
    ],
)
def test_an_incomplete_or_contradictory_environment_names_the_variable(env, variable):
    with pytest.raises(InputError, match=variable):
        detect(env)


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        # As `scontrol show hostnames` prints them.
        ("gpu-a[08-10,15],login3", "gpu-a08 gpu-a09 gpu-a10 gpu-a15 login3"),
        ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
        ("n[8-10]", "n8 n9 n10"),
        ("a,b c", "a b c"),
        ("login,n[099-100]", "login n099 n100"),
        # Newer releases allow text after the last bracket.
        ("n[01-02]-ib", "n01-ib n02-ib"),
    ],
)
def test_every_form_of_host_list_is_read(text, hosts):
    assert expand_hosts(text) == hosts.split()


@pytest.mark.parametrize("text", ["", "n[]", "n[3-1]", "n[a]", "n]1[", "n[[1]]"])
def test_a_malformed_host_list_is_refused(text):
    with pytest.raises(ValueError, match=r"bracket|range|no host"):
        expand_hosts(text)


def test_repeats_in_a_task_list_are_spelled_out():
    assert expand_counts("1,128(x3),7") == [1, 128, 128, 128, 7]


@pytest.mark.parametrize(
    ("env", "ranks"),
    [
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "2", "NODE_RANK": "0"}, (1, 1)),  # Lightning, while it runs
        ({"LOCAL_RANK": "1"}, (1, 1)),  # and afterwards
        (TORCHRUN, (6, 2)),
        (STEP, (3, 1)),
        ({}, (0, 0)),
    ],
)
def test_a_device_can_be_chosen_in_the_processes_that_lightning_starts(env, ranks):
    assert detect_ranks(env) == ranks


@pytest.mark.parametrize("name", ["PMIX_RANK", "LOCAL_RANK"])
def test_a_rank_without_a_size_runs_alone_and_says_so(name):
    launch = detect({name: "1"})
    assert (launch.size, name in launch.notice) == (1, True)


@pytest.mark.parametrize(
    ("variable", "text", "problem"),
    [
        ("SLURM_STEP_NODELIST", "n[1-99999999999]", "over 1,000,000 nodes"),
        ("SLURM_STEP_NODELIST", "a[0-9999]b[0-9999]c[0-9999]", "over 1,000,000 nodes"),
        ("SLURM_STEP_NODELIST", "n" * 300 + "[1-999999]", "over 255 characters"),
        ("SLURM_STEP_TASKS_PER_NODE", "1(x99999999999)", "over 1,000,000 nodes"),
    ],
    ids=["range", "product", "name", "repeat"],
)
def test_a_short_list_that_would_fill_the_memory_is_refused(variable, text, problem):
    with pytest.raises(InputError, match=f"{variable} is .*{problem}"):
        detect(STEP | {variable: text})


@pytest.mark.parametrize("layout", ["5,0,0", "2(x2),9(x0),1"])
def test_a_node_without_tasks_is_no_part_of_a_step(layout):
    with pytest.raises(InputError, match="not a count"):
        detect(STEP | {"SLURM_STEP_TASKS_PER_NODE": layout})


def test_a_number_too_long_for_python_names_its_variable():
    with pytest.raises(InputError, match="WORLD_SIZE is '999"):
        detect({"RANK": "0", "WORLD_SIZE": "9" * 5000})


@pytest.mark.parametrize("job", ["caf\udce9", "9" * 5000], ids=["not UTF-8", "long"])
def test_any_job_id_gives_a_port(job):
    assert 1024 < detect(STEP | {"SLURM_JOB_ID": job}).port < 32768
