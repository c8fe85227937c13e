"""Ranks find each other, exchange bytes, and notice when one of them is gone."""

from samescore._comm.communicator import Communicator
from samescore._comm.exchange import check_peers, exchange, has_heartbeat
from samescore._comm.resolve import resolve
from samescore._comm.startup.start import init
from samescore._comm.world import World, choose_device, current_world

__all__ = [
    "Communicator",
    "World",
    "check_peers",
    "choose_device",
    "current_world",
    "exchange",
    "has_heartbeat",
    "init",
    "resolve",
]
