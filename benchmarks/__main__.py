"""Usage: python -m benchmarks [WORD...], which runs the workloads whose module or title holds one of the words.

A module here offers `races()`, which yields a `Race` for each workload, or `report()`, which yields lines.
"""

import importlib
import os
import pkgutil
import sys

import benchmarks
from benchmarks.race import HEADER, run

_THREAD_COUNTS = ("OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON")


def main(words: list[str]) -> int:
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in _THREAD_COUNTS}, POLARS_MAX_THREADS="1")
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
                missed |= timing.ratio < race.target
                print(timing, flush=True)
    for module in [] if titles else modules:
        for line in getattr(module, "report", tuple)():
            print(line, flush=True)
    return int(missed)


sys.exit(main(sys.argv[1:]))
