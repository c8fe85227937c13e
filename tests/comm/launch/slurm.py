"""A real Slurm cluster of three nodes on this machine's loopback, for as long as a block or a command runs.

    unshare --net sh -c 'ip link set lo up; ip address add 127.0.0.2/8 dev lo
                         python tests/comm/launch/slurm.py srun -N3 -n5 --gpus-per-task=1 samescore doctor'

Each node has a host name of its own, 4 CPUs and 2 GPUs. They are only declared: Slurm hands them out and sets
CUDA_VISIBLE_DEVICES, but enforces nothing. It needs root, and these Debian packages: slurmctld, slurmd,
slurm-client and munge.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NODES = ("node1", "node2", "node3")
_PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"

_SETTINGS = """
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
# Neither cgroups nor CPU binding, and the nodes are as large as they claim.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
MpiDefault=none
# Jobs start and end without the usual delays.
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
KillWait=2
ReturnToService=2
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def obstacle():
    """Why the cluster cannot start here, or None."""
    missing = [
        name for name in ("munged", "slurmctld", "slurmd", "srun", "ip") if not shutil.which(name, path=_PATH)
    ]
    if missing:
        return f"{', '.join(missing)} not found: install slurmctld, slurmd, slurm-client, munge and iproute2"
    if os.geteuid() != 0:
        return "the Slurm daemons need root"
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        return "srun would hang, as this machine's name does not resolve to 127.0.0.1"
    if len(_output(["ip", "-4", "-oneline", "address"], {"PATH": _PATH}).splitlines()) < 2:
        return "Slurm resolves no name without a second address: ip address add 127.0.0.2/8 dev lo"
    return None


@contextlib.contextmanager
def cluster(settings=""):
    """Yields the variables that point Slurm's commands at the cluster. `settings` go into its slurm.conf."""
    # Not in TMPDIR, which tests move: each job has a socket here, and a socket's path has at most 107 bytes.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        _configure(folder)
        with (folder / "slurm.conf").open("a") as file:
            file.write(settings)
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        env = variables | {"PATH": _PATH}
        log = stack.enter_context((folder / "log").open("w"))

        def start(host, *argv):
            own_names = f'hostname {host}; mount --bind {folder}/hosts /etc/hosts; exec "$@"'
            argv = ["unshare", "--uts", "--mount", "sh", "-ec", own_names, "sh", *argv]
            stack.callback(
                _stop, subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            )

        def wait_until(condition):
            end = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < end, (folder / "log").read_text()
                time.sleep(0.05)

        files = [
            f"--{kind}={folder}/munge.{kind}" for kind in ("key-file", "socket", "pid-file", "seed-file")
        ]
        start("localhost", "munged", "--foreground", "--force", *files)
        wait_until((folder / "munge.socket").exists)
        start("localhost", "slurmctld", "-D")
        wait_until(lambda: "is UP" in _output(["scontrol", "ping"], env))
        for node in NODES:
            start(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: _output(["sinfo", "--noheader", "--format=%D %t"], env) == f"{len(NODES)} idle")
        # Jobs end first, since their processes would outlive the daemons.
        stack.callback(wait_until, lambda: not _output(["squeue", "--noheader"], env))
        stack.callback(_output, ["scancel", "--partition=all"], env)
        yield variables


def _configure(folder):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(1 + len(NODES))]
        controller, *ports = (server.getsockname()[1] for server in servers)
    nodes = "\n".join(
        f"NodeName={node} NodeAddr=127.0.0.1 Port={port} CPUs=4 RealMemory=16000 Gres=gpu:2"
        for node, port in zip(NODES, ports, strict=True)
    )
    (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, port=controller, nodes=nodes))
    # Slurm puts a GPU into the mask only if it has a device file.
    for index in range(2):
        (folder / f"gpu{index}").symlink_to(os.devnull)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1] Flags=nvidia_gpu_env\n")
    # slurmd loads a cgroup plugin in any case, and the one for version 2 needs systemd.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    names = "".join(f"127.0.0.1 {host}\n" for host in ("localhost", *NODES))
    (folder / "hosts").write_text(names + Path("/etc/hosts").read_text())
    (folder / "munge.key-file").touch(0o600)
    (folder / "munge.key-file").write_bytes(secrets.token_bytes(128))


def _output(argv, env):
    return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60).stdout.strip()


def _stop(daemon):
    daemon.terminate()
    try:
        daemon.wait(10)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()


if __name__ == "__main__":
    if reason := obstacle():
        sys.exit(reason)
    with cluster() as variables:
        status = subprocess.call(sys.argv[1:], env=os.environ | variables)
    sys.exit(status)
