"""Usage: python tests/lowest.py, which prints pip constraints that pin each dependency to its declared floor."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
declared = [
    *project["dependencies"],
    *(each for extra in project["optional-dependencies"].values() for each in extra),
]
floors = {}
for requirement in declared:
    if found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        floors.setdefault(found[1], []).append(tuple(map(int, found[2].split("."))))
for name, versions in sorted(floors.items()):
    floor = max(versions)
    print(f"{name}=={'.'.join(map(str, floor if len(floor) > 1 else (*floor, 0)))}.*")
