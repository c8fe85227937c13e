"""Waiting for other processes."""

import time

import psutil


def until(condition, seconds=60):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.02)
    return value


def end_of(worker):
    until(lambda: worker.status().state in ("ended", "died"))
    return worker.status()


def words_in(log):
    return until(lambda: log.exists() and log.read_text().split())


def are_gone(pids):
    def is_gone(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, pids))
