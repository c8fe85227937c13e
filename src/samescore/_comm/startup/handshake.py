"""What ranks agree on after they connect: who shares a host, the heartbeat, and the torch group."""

import json
import os
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from samescore._cluster import Launch, cpus, log
from samescore._cluster.launch import LOOPBACK
from samescore._comm.communicator import Transport
from samescore._comm.exchange import exchange
from samescore._comm.liveness.heartbeat import Heartbeat
from samescore._comm.startup import tcp
from samescore._comm.startup.rendezvous import open_store
from samescore._errors import RankError

# Rank 0 is known to be listening by then, so a longer wait means a firewall.
_SECONDS_TO_CONNECT = 10.0


def _first(told: list[Any]) -> Any:
    return next(filter(None, told), None)


@dataclass(frozen=True)
class Handshake:
    comm: Transport
    launch: Launch
    patience: float

    def agree(self, tell: Callable[[], Any], conclude: Callable[[list[Any]], Any] = _first) -> Any:
        """Gather a value from each rank, reduce them on rank 0, and broadcast that. An error reaches all ranks."""
        reply = exchange(
            self.comm,
            lambda: json.dumps(tell()).encode(),
            lambda told: json.dumps(conclude([json.loads(each) for each in told])).encode(),
            deadline=self.patience,
        )
        return json.loads(reply)

    def neighbours(self) -> tuple[int, int, str]:
        """This rank's local rank, its share of the host's CPUs, and the address at which it finds rank 0."""
        host, mine = socket.gethostname(), cpus.affinity()
        told = self.agree(lambda: (host, hex(sum(1 << cpu for cpu in mine))), list)
        masks = {rank: int(mask, 16) for rank, (other, mask) in enumerate(told) if other == host}
        on_host = [[cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1] for mask in masks.values()]
        local_rank = self.launch.local_rank
        address = self.launch.address if self.launch.node_order is None else None
        return (
            list(masks).index(self.comm.rank) if local_rank is None else local_rank,
            cpus.share(mine, on_host, cpus.quota(), os.environ),
            LOOPBACK if len(masks) == self.comm.size else address or told[0][0],
        )

    def start_heartbeat(self, address: str, timeout: float) -> Heartbeat | None:
        """All ranks get a heartbeat, or none does."""
        rank, size = self.comm.rank, self.comm.size
        server = tcp.listen(address, 0, size) if rank == 0 else None
        offer = (server.getsockname()[1], secrets.token_hex()) if server else None
        port, token = self.agree(lambda: offer)
        peers: list[socket.socket] = []
        problem = None if os.name == "posix" else "it needs Linux or macOS"
        try:
            if server:
                peers = tcp.accept(server, token, size, 3 * _SECONDS_TO_CONNECT)
            else:
                peers = [tcp.join(address, port, token, rank, _SECONDS_TO_CONNECT)]
        except (RankError, OSError):
            problem = f"not every rank could connect to rank 0 at {address}:{port}"
        problem = self.agree(lambda: problem)
        if problem is None:
            return Heartbeat(rank, size, peers, timeout=timeout, patience=self.patience)
        for connection in peers:
            connection.close()
        if rank == 0:
            log.warning(
                f"There is no heartbeat, as {problem}. Only a deadline will end the wait for a dead rank."
            )
        return None

    def start_group(self, backend: str, address: str) -> None:
        """With NCCL the group also has gloo, which carries our own bytes. NCCL then connects only if the user's code
        sends a GPU tensor: it can fail between tasks that Slurm confines to one GPU each, and its watchdog would end
        a long wait for rank 0.
        """
        import torch.distributed as dist

        rank, size = self.comm.rank, self.comm.size
        store = self.comm.store()
        if store is None:
            server = tcp.listen(address, 0, size) if rank == 0 else None
            port = self.agree(lambda: server and server.getsockname()[1])
            store = open_store(replace(self.launch, address=address, port=port), None, self.patience, server)
        backends = "cpu:gloo,cuda:nccl" if backend == "nccl" else backend
        self.agree(lambda: dist.init_process_group(backends, store=store, rank=rank, world_size=size))
