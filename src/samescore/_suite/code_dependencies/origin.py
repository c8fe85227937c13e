"""Equal code can give other answers in another place: it may read the weights beside it, or those that a variable
names. So a record of a user's code says where it was made, and is judged against where that code runs today.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from logging import WARNING
from pathlib import Path
from typing import Any, Self

from samescore._cluster.notices import say_once
from samescore._engine.metric import Metric, identity_of
from samescore._engine.options import options_of
from samescore._engine.scorer import Scorer
from samescore._models.model_info import files_fingerprint, source_fingerprint
from samescore._models.python.imports import named_variables
from samescore._models.python.source import REFERENCE
from samescore._specs import parse
from samescore._store.batch_cache import SavedBatch
from samescore._store.digests import digests
from samescore._store.fingerprint import fingerprint
from samescore._suite.code_dependencies.reads import digest_of

#: Variables that hold a secret, or only say where the work runs.
_NO_SETTING = re.compile(
    r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASS|AUTH|CREDENTIALS|RANK|THREADS|DEVICES)$"
    r"|^(SLURM|OMPI|MASTER|NCCL)_|WORLD_SIZE$|^(HOME|USER|PATH|TMPDIR)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Origin:
    #: The user's Python file.
    file: str
    working_folder: str
    #: A hash of the value of each environment variable that the code names.
    variables: dict[str, str]
    _digests: dict[str, str | None] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, file: str | Path) -> Self:
        path = Path(file).expanduser().resolve()
        names = sorted(name for name in named_variables(path) if not _NO_SETTING.search(name))
        return cls(
            str(path), str(Path.cwd()), {name: fingerprint(os.environ.get(name))[:16] for name in names}
        )

    @property
    def folder(self) -> str:
        return str(Path(self.file).parent)

    def fields(self) -> dict[str, Any]:
        return {"file": self.file, "working_folder": self.working_folder, "variables": self.variables}

    def accepts(self, record: SavedBatch) -> bool:
        """Whether the code would read the same from here. A file's digest is taken once, so ask anew for later."""
        reads: Mapping[str, str] = record.data["reads"]
        then = Origin(**record.data["origin"])
        if changed := [name for name, value in self.variables.items() if then.variables.get(name) != value]:
            if reads:  # A variable may have chosen the weights.
                return False
            say_once(
                f"{Path(self.file).name} reads {', '.join(changed)}, which had another value when its saved batches "
                "were made. They are used all the same. If that changes its outputs, give a new --out.",
                WARNING,
            )
        return all(set(self._found_for(path, then)) == {digest} for path, digest in reads.items())

    def _found_for(self, path: str, then: "Origin") -> Iterator[str]:
        """The code may spell a path in full, from its own folder or from the working one. All three must agree."""
        moves = ((then.folder, self.folder), (then.working_folder, self.working_folder))
        twins = (Path(new, os.path.relpath(path, old)) for old, new in moves if old != new)
        for each in (path, *map(os.path.normpath, twins)):
            if each not in self._digests:
                self._digests[each] = digest_of(each)
            if digest := self._digests[each]:
                yield digest


def origin_in(subject: Mapping[str, Any]) -> Origin | None:
    return Origin(**subject["origin"]) if "origin" in subject else None


def file_of(spec: str) -> str | None:
    """The user's Python file that a metric's spec names."""
    found = REFERENCE.fullmatch(parse(spec)[0].name)
    return found and found["file"]


def metric_fingerprint(spec: str, metric: Metric, *, download: bool) -> str | None:
    """Of its options, of a user's code, and of the files that options name. None if some are yet to be fetched."""
    own = REFERENCE.fullmatch(parse(spec)[0].name)
    found: list[str | None] = [own["name"], source_fingerprint(own["file"])] if own else []
    options = options_of(metric, defaults=True)
    for option, value in options.items():
        if not isinstance(value, str | Path) or not (own or isinstance(metric, Scorer)):
            continue
        if option in ("model", "encoder") and hasattr(metric, "_recipe"):
            is_model, has_encoder = option == "model", bool(options.get("encoder"))
            found.append(
                files_fingerprint(str(value), download=download, weights=is_model, encoder=not has_encoder)
            )
        elif value and os.path.isfile(value):  # noqa: PTH113 (it may be too long for a path)
            found += digests([Path(value)])
    return None if None in found else fingerprint(identity_of(metric), found)
