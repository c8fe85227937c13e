"""Usage: python -m benchmarks [WORD...], which runs the workloads whose module or title holds one of the words.

A module here offers `races()`, which yields a `Race` for each workload, or `report()`, which yields lines.
"""

import importlib
import os
import pkgutil
import sys

import benchmarks
from benchmarks.race import HEADER, run
from samescore._cluster import thread_environment


def main(words: list[str]) -> int:
    os.environ.update(thread_environment(1), POLARS_MAX_THREADS="1")  # Libraries read these as they load.
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    chosen = [name for name in names if name in words]
    titles = [word.lower() for word in words if word not in chosen]
    modules = [importlib.import_module(f"benchmarks.{name}") for name in chosen or names]

    missed = False
    print(HEADER)
    for module in modules:
        for race in getattr(module, "races", tuple)():
            if not titles or any(word in race.title.lower() for word in titles):
                timing = run(race)
                missed |= timing.missed
                print(timing, flush=True)
    for module in [] if titles else modules:
        for line in getattr(module, "report", tuple)():
            print(line, flush=True)
    return int(missed)


sys.exit(main(sys.argv[1:]))
