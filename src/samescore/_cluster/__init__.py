"""The launcher that started this process, its rank, its device and its share of the CPUs."""

from samescore._cluster.cpus import thread_environment, usable_cpus
from samescore._cluster.devices import visible_devices
from samescore._cluster.launch import Launch
from samescore._cluster.launchers import detect, detect_ranks
from samescore._cluster.notices import log

__all__ = [
    "Launch",
    "detect",
    "detect_ranks",
    "log",
    "thread_environment",
    "usable_cpus",
    "visible_devices",
]
