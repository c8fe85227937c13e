"""Whether a batch that a user's code saved is still valid. The batch records where the code ran and what it read."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from logging import WARNING
from pathlib import Path
from typing import Any, Self

from samescore._cluster.notices import log, say_once
from samescore._engine.metric import Metric, identity_of
from samescore._engine.options import options_of
from samescore._engine.scorer import Scorer
from samescore._models.python.imports import string_literals
from samescore._models.python.source import REFERENCE, source_file, source_fingerprint
from samescore._specs import parse
from samescore._store.batch_cache import SavedBatch
from samescore._store.digests import digests
from samescore._store.fingerprint import fingerprint
from samescore._suite.code_dependencies.reads import digest_of

#: Variables that hold a secret, or only say where the work runs.
_NOT_A_SETTING = re.compile(
    r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASS|AUTH|CREDENTIALS|RANK|THREADS|DEVICES)$"
    r"|^(SLURM|OMPI|MASTER|NCCL)_|WORLD_SIZE$|^(HOME|USER|PATH|PWD|TMPDIR|_)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Origin:
    """It hashes each file once, so make a new one to check again."""

    #: The user's Python file.
    file: str
    working_folder: str
    #: A hash of the value of each environment variable that the code names.
    variables: dict[str, str]
    _digests: dict[str, str | None] = field(default_factory=dict, init=False, compare=False)
    _accepted: list[Mapping[str, str]] = field(default_factory=list, init=False, compare=False)

    @classmethod
    def of(cls, file: str | Path) -> Self:
        path = Path(file).expanduser().resolve()
        names = sorted(
            each for each in string_literals(path) & set(os.environ) if not _NOT_A_SETTING.search(each)
        )
        return cls(str(path), str(Path.cwd()), {name: _variable_hash(name) for name in names})

    @property
    def folder(self) -> str:
        return str(Path(self.file).parent)

    def fields(self) -> dict[str, Any]:
        return {"file": self.file, "working_folder": self.working_folder, "variables": self.variables}

    def accepts(self, record: SavedBatch) -> bool:
        reads, then, name = record.data["reads"], Origin(**record.data["origin"]), Path(self.file).name
        saved = dict.fromkeys(self.variables, fingerprint(None)[:16]) | then.variables
        variables = [each for each, value in saved.items() if value != _variable_hash(each)]
        files = (path for path, digest in reads.items() if self._digests_now(path, then) != {digest})
        if reads and (
            changed := next(files, None) or ", ".join(variables)
        ):  # A variable may choose the weights.
            say_once(f"{changed} has changed, so the batches of {name} that read it are computed again.")
            return False
        if variables:
            advice = "They are reused. If that changes its outputs, add --fresh."
            say_once(
                f"{name} reads {', '.join(variables)}, which had another value for its batches. {advice}",
                WARNING,
            )
        self._accepted.append(reads)
        return True

    def report_reuse(self, declared: Sequence[str] = ()) -> None:
        """Say what was checked of the batches accepted since the last call. `declared` is the model's `files`."""
        if self._accepted:
            names = sorted({Path(path).name for paths in (*self._accepted, declared) for path in paths})
            shown = ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
            log.info(
                f"Reusing saved batches of {Path(self.file).name}. Checked: its code, and "
                f"{f'the files {shown}' if names else 'no other file, as Python saw it open none'}. Not checked: "
                "installed packages, the network, and files that a C library (pyarrow, ONNX, HDF5) or a child "
                "process opens. List such files in the model's `files:` or a scorer's options, or add --fresh."
            )
        self._accepted.clear()

    def _digests_now(self, path: str, then: "Origin") -> set[str | None]:
        """In a moved project, the code may read the old path, or the same relative path from either new folder."""
        moves = ((then.folder, self.folder), (then.working_folder, self.working_folder))
        paths = {path, *(os.path.normpath(Path(new, os.path.relpath(path, old))) for old, new in moves)}
        self._digests.update({each: digest_of(each) for each in paths if each not in self._digests})
        return {self._digests[each] for each in paths} - {None}


def origin_in(subject: Mapping[str, Any]) -> Origin | None:
    return Origin(**subject["origin"]) if "origin" in subject else None


def file_of(spec: str) -> str | None:
    """The user's Python file that a metric's spec names."""
    return str(source_file(name)) if REFERENCE.fullmatch(name := parse(spec)[0].name) else None


def metric_fingerprint(spec: str, metric: Metric, *, download: bool) -> str | None:
    """Hash of a metric's options, its code and the files that options name. None if some are yet to be downloaded."""
    file = file_of(spec)
    found: list[str | None] = (
        [parse(spec)[0].name.rpartition(":")[2], source_fingerprint(file)] if file else []
    )
    options = options_of(metric, defaults=True)
    for option, value in options.items():
        if not isinstance(value, str | Path) or not (file or isinstance(metric, Scorer)):
            continue
        if option in ("model", "encoder") and hasattr(metric, "_recipe"):
            from samescore._models.hf.snapshots import files_fingerprint

            is_model, has_encoder = option == "model", bool(options.get("encoder"))
            found.append(
                files_fingerprint(str(value), download=download, weights=is_model, encoder=not has_encoder)
            )
        elif value and os.path.isfile(value):  # noqa: PTH113 (it may be too long for a path)
            found += digests([Path(value)])
    return None if None in found else fingerprint(identity_of(metric), found)


def _variable_hash(name: str) -> str:
    return fingerprint(os.environ.get(name))[:16]
