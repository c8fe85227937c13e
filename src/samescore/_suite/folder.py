"""The work folder: where a run keeps its batches, logs and results, and finds those of earlier runs."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from samescore._cluster import log
from samescore._errors import SameScoreError
from samescore._report.folder import claimed
from samescore._store.batch_cache import BatchCache
from samescore._store.fingerprint import fingerprint
from samescore._store.writing import atomically, writing_to
from samescore._suite.jobs import Job, Workload
from samescore._suite.workers.queue import WorkQueue

_SCRATCH = ".queues"
#: After so many seconds, the queues of a run on another host count as left behind.
_ABANDONED = 14 * 24 * 3600


class WorkFolder:
    def __init__(self, path: Path, *, is_kept: bool) -> None:
        #: As the user gave it, for messages. Workers get absolute paths.
        self.path = path
        self.is_kept = is_kept
        self.records = BatchCache(path.absolute())
        self.logs = path.absolute() / "logs"
        #: Of this run alone, so that a worker left over from a killed run finds nothing to take.
        self.scratch = (
            path.absolute() / _SCRATCH / f"{socket.gethostname()},{os.getpid()},{uuid.uuid4().hex[:8]}"
        )

    @property
    def has_batches(self) -> bool:
        return (self.path / "batches").exists()

    def log_of(self, job: Job) -> Path:
        return self.logs / f"{file_name(job.stage, job.model, job.dataset, *filter(None, [job.scorer]))}.log"

    def shown(self, path: Path) -> str:
        return str(self.path / path.relative_to(self.path.absolute()))

    def predictions_of(self, model: str, dataset: str) -> Path:
        return self.path / "predictions" / f"{file_name(model, dataset)}.parquet"

    def queue_for(self, workload: Workload, threads: int) -> WorkQueue:
        """A queue of all that the workload has left."""
        queue = WorkQueue(self.scratch / uuid.uuid4().hex[:8])
        with writing_to(self.logs):
            self.logs.mkdir(exist_ok=True)
        subject = workload.subject | {"answers": str(self._answers_of(workload))}
        queue.create({"subject": subject, "threads": threads, "folder": str(self.records.folder)})
        queue.add((item, workload.work_item(*item)) for item in workload.left())
        return queue

    def discard_answers(self, workload: Workload) -> None:
        """Delete the single answers that an endpoint gave, which serve only batches that are not finished."""
        shutil.rmtree(self._answers_of(workload), ignore_errors=True)

    def pack(self, workloads: Iterable[Workload]) -> None:
        """Put each finished job's batches into one file. If that fails, as on a full disk, they stay as they are."""
        with contextlib.suppress(SameScoreError):
            for workload in workloads:
                for job in (job for job in workload.jobs if job.is_complete):
                    self.records.pack(job.keys)
                if all(job.is_complete for job in workload.jobs):
                    self.discard_answers(workload)

    def _answers_of(self, workload: Workload) -> Path:
        return self.records.folder / "batches" / f"answers-{fingerprint(workload.title)[:16]}"

    def check_room(self) -> None:
        """Raise if the disk is full, which a worker may be unable to report."""
        probe = self.scratch / "probe"
        with atomically(probe) as file:
            file.write(bytes(2**16))
        probe.unlink()

    def write_text(self, name: str, text: str) -> None:
        with contextlib.suppress(OSError):
            if (self.path / name).read_bytes() == text.encode():
                return
        with atomically(self.path / name) as file:
            file.write(text.encode())


@contextlib.contextmanager
def work_folder(out: Path | None, *, is_shared: bool) -> Iterator[WorkFolder]:
    """Without `out` it is temporary, and outlives the run only if that fails with something to show.

    One that `is_shared` with other hosts then lies in the current folder, since they have a /tmp of their own.
    """
    place = Path() if is_shared else Path(tempfile.gettempdir())
    with writing_to(place):
        path = out or Path(tempfile.mkdtemp(prefix="samescore-", dir=place))
    folder = WorkFolder(path, is_kept=out is not None)
    with claimed(path):
        for scratch in filter(_is_abandoned, (path / _SCRATCH).glob("*")):
            shutil.rmtree(scratch, ignore_errors=True)
        try:
            yield folder
        except BaseException:
            folder.is_kept = folder.is_kept or folder.has_batches
            raise
        finally:
            shutil.rmtree(folder.scratch if folder.is_kept else path, ignore_errors=True)
            with contextlib.suppress(OSError):
                (path / _SCRATCH).rmdir()
            if folder.is_kept and out is None:
                log.info(f"The work so far is kept. To go on from it, add --out {shlex.quote(str(path))}")


def _is_abandoned(scratch: Path) -> bool:
    """The folder's lock proves nothing where `flock` does not work across hosts, as on Lustre and some NFS."""
    try:
        match scratch.name.split(","):
            case [host, process, _] if host == socket.gethostname() and os.name == "posix":
                os.kill(int(process), 0)
        return time.time() - scratch.stat().st_mtime > _ABANDONED
    except (OSError, ValueError) as error:
        return isinstance(error, ProcessLookupError)


def file_name(*names: str) -> str:
    """A file name that is valid on any file system, and that no other names give.

    >>> file_name("predict", "smol", "wmt-cs-uk"), file_name("../org/Model_v1.5", "dev.tsv")[:-8]
    ('predict_smol_wmt-cs-uk', 'model-v1-5_dev-tsv.')
    """
    last = (re.split(r"[/\\]", name.rstrip("/"))[-1][:40].lower() for name in names)
    words = ["-".join(re.findall("[0-9a-z]+", name)) for name in last]
    return "_".join(words) + ("" if words == list(names) else f".{fingerprint(*names)[:8]}")
