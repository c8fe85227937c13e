"""Two hosts with networks of their own, joined by a cable that can be cut. On loopback, every address works."""

import contextlib
import os
import subprocess
import time

import pytest

import samescore as ss
from tests.comm.launch import job
from tests.comm.launch.conftest import require
from tests.ranks import clean_environment, command, kill_group, read_outcomes

ADDRESSES = {"east": "192.0.2.1", "west": "192.0.2.2"}


@pytest.fixture
def on_host(tmp_path):
    """Starts a command on one of the hosts. As on Debian, a host's own name resolves to loopback there."""
    require(os.geteuid() != 0 and "namespaces need root")
    with contextlib.ExitStack() as stack:

        def start(argv, **options):
            process = stack.enter_context(subprocess.Popen(argv, start_new_session=True, **options))
            stack.callback(kill_group, process)
            return process

        def on_host(host, argv, **variables):
            enter = ["nsenter", "--target", str(keepers[host].pid), "--net", "--uts", "--mount"]
            return start([*enter, *argv], env=clean_environment(GLOO_SOCKET_IFNAME="cable", **variables))

        keepers = {}
        for host in ADDRESSES:
            names = ADDRESSES | {"localhost": "127.0.0.1", host: "127.0.1.1"}
            (tmp_path / host).write_text("".join(f"{address} {name}\n" for name, address in names.items()))
            script = f"hostname {host}; mount --bind {tmp_path / host} /etc/hosts; echo; exec sleep 600"
            keepers[host] = start(
                ["unshare", "--net", "--uts", "--mount", "sh", "-ec", script], stdout=subprocess.PIPE
            )
            assert keepers[host].stdout.readline()
        cable = f"ip link add cable type veth peer name cable netns {keepers['west'].pid}"
        assert on_host("east", cable.split()).wait() == 0
        for host, address in ADDRESSES.items():
            script = f"ip address add {address}/24 dev cable; ip link set cable up; ip link set lo up"
            assert on_host(host, ["sh", "-ec", script]).wait() == 0
        yield on_host


def evaluate_then_cut_the_cable():
    world = ss.init(timeout=3)

    def model(batch):
        if world.rank == 1:
            subprocess.run(["ip", "link", "set", "cable", "down"], check=True)
        time.sleep(1)
        return batch

    scores = job.evaluated()
    with pytest.raises(ss.RankError) as error:
        job.evaluated(model)
    return scores, str(error.value)


@pytest.mark.slow
def test_rank_0_is_found_on_a_steps_second_host_and_a_cut_network_is_noticed(on_host, tmp_path):
    # As `srun -n2 -m arbitrary -w west,east` sets them.
    step = {
        "SLURM_JOB_ID": "5",
        "SLURM_DISTRIBUTION": "arbitrary",
        "SLURM_LOCALID": "0",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NODELIST": "east,west",
        "SLURM_STEP_TASKS_PER_NODE": "1(x2)",
    }
    argv = command(evaluate_then_cut_the_cable, tmp_path, init=False)
    ranks = [
        on_host("west", argv, **step, SLURM_PROCID="0", SLURM_NODEID="1"),
        on_host("east", argv, **step, SLURM_PROCID="1", SLURM_NODEID="0"),
    ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    assert [outcome.value for outcome in read_outcomes(tmp_path, 2)] == [
        [job.alone(), f"rank {other} is frozen or cut off: no heartbeat for 3 s."] for other in (1, 0)
    ]
