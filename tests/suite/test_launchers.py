"""A suite under torchrun, srun and mpirun, and through the Slurm executor, with the bits of one process."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.comm.launch.conftest import cluster, launch
from tests.ranks import clean_environment
from tests.suite.project import BATCHES
from tests.suite.waiting import until

__all__ = ["cluster", "launch"]
pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize("launcher", ["torchrun --nproc-per-node 2", "srun -N2 -n3", "mpiexec -n 2"])
def test_the_ranks_of_a_launcher_share_the_batches(project, launch, launcher):
    unbroken = project.unbroken()
    done = launch(launcher, project.argv("--json", "--out", "out"), NAP="0.05")
    assert (done.returncode, done.stdout) == (0, unbroken), done.stderr
    assert len(project.calls("predict")) == 2 * BATCHES
    assert len({call["pid"] for call in project.calls("predict")}) == int(launcher[-1])


def test_ranks_that_share_no_disk_give_the_same_and_a_failure_costs_one_job(project, launch):
    unbroken = project.unbroken()
    Path("out").mkdir()
    hide = 'if [ "$SLURM_PROCID" = 1 ]; then mount -t tmpfs tmpfs out; fi; exec "$@"'
    argv = ["unshare", "--mount", "sh", "-ec", hide, "sh", *project.argv("--json", "--out", "out")]
    Path("raise").touch()
    failed = launch("srun -N2 -n2", argv)
    document = json.loads(failed.stdout)
    assert (failed.returncode, len(document["results"])) == (1, 3), failed.stderr
    assert "five is too many" in Path(document["failures"][0]["log"]).read_text()
    assert len({call["pid"] for call in project.calls("predict")}) == 2

    Path("raise").unlink()
    assert launch("srun -N2 -n2", argv).stdout == unbroken


def test_score_shares_text_metrics_among_ranks_that_see_neither_the_files_nor_the_folder(samescore, launch):
    Path("data").mkdir()
    for name, word in {"out": "the", "ref": "an"}.items():
        Path(f"data/{name}.txt").write_text("".join(f"line {row} of {word} output\n" for row in range(2500)))
    command = ["score", "data/out.txt", "--references", "data/ref.txt", "--metrics", "ter", "--json"]
    hide = 'if [ "$SLURM_PROCID" = 1 ]; then mount -t tmpfs tmpfs data; fi; exec "$@"'
    argv = ["unshare", "--mount", "sh", "-ec", hide, "sh", sys.executable, "-m", "samescore", *command]
    done = launch("srun -N2 -n2", [*argv, "--out", "data/saved"])
    assert json.loads(done.stdout)["results"] == samescore(*command).results, done.stderr
    assert "rank 1 finished batch 2" in next(Path("data/saved/logs").iterdir()).read_text()


def test_under_a_launcher_bad_input_is_said_once_and_a_dead_rank_ends_the_run(project, launch):
    refused = launch("srun -n2", project.argv("--workers", 2))
    assert (refused.returncode, refused.stderr.count("Leave out --workers")) == (2, 1), refused.stderr
    Path("die-always").touch()
    assert launch("srun -n2", project.argv("--out", "out"), limit=120).returncode != 0


def test_slurm_jobs_that_are_requeued_or_vanish_lose_only_their_batch(project, cluster):
    unbroken = project.unbroken()

    def slurm(*argv):
        return subprocess.run(argv, env=clean_environment(**cluster), capture_output=True, text=True).stdout

    with project.start("--executor", "slurm", "--workers", 3, "--json", NAP="1", **cluster) as run:
        try:
            until(lambda: len({call["pid"] for call in project.calls("predict")}) == 3, 120)
            first, second, _ = slurm("squeue", "--noheader", "--array", "--format=%i").split()
            slurm("scontrol", "requeue", first)
            slurm("scancel", "--signal=KILL", "--full", second)
            printed, errors = run.communicate(timeout=400)
        finally:
            run.kill()
    assert printed == unbroken, errors + Path(cluster["SLURM_CONF"]).with_name("log").read_text()
    assert len(project.calls("predict")) <= 2 * BATCHES + 2
    assert {call["mask"] for call in project.calls("load")} <= {"0", "1"}
    assert "A GPU was allotted" in errors
    assert not list(Path().glob("samescore-*"))


@pytest.mark.timeout(1500)  # Four runs of both models, on CPUs that other tests share.
def test_a_real_model_and_scorer_give_the_same_bits_on_every_executor(samescore, data, cluster, monkeypatch):
    import sacrebleu
    from pyarrow import parquet

    files = {"source": str(data / "wmt24/cs-uk/source.txt"), "reference": str(data / "wmt24/cs-uk/refA.txt")}
    dataset = {
        "task": "generation",
        "data": files,
        "prompt": "Translate into Ukrainian:\n{source}",
        "target": "reference",
        "max_new_tokens": 6,
        "metrics": ["bleu", "chrf", "ter", f"similarity(model={MINI}, batch_size=8)"],
    }
    Path("suite.yaml").write_text(yaml.safe_dump({"models": {"smol": SMOL}, "datasets": {"wmt": dataset}}))
    monkeypatch.setattr("tests.cli.conftest.clean_environment", partial(clean_environment, **cluster))
    command = ["run", "suite.yaml", "--limit", 32, "--batch-size", 8, "--json"]
    inline = samescore(*command, "--executor", "inline", "--workers", 1, "--out", "out").result
    for more in (["--workers", 1], ["--workers", 2], ["--executor", "slurm", "--workers", 2]):
        assert samescore(*command, *more).result == inline

    table = parquet.read_table(next(Path("out/samples").glob("*.parquet"))).to_pydict()
    references = Path(files["reference"]).read_text().split("\n")[:32]
    assert inline["scores"]["chrf"] == pytest.approx(
        sacrebleu.corpus_chrf(table["prediction"], [references]).score
    )
    assert inline["scores"]["chrf"] > 0
