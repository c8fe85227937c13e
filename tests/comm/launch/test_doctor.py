import json
import sys

import pytest

DOCTOR = [sys.executable, "-m", "samescore", "doctor"]


def test_alone_in_a_batch_script_it_gives_a_remedy_for_each_problem(launch):
    done = launch("", DOCTOR, SLURM_JOB_ID="7", SLURM_NTASKS="4", CUDA_VISIBLE_DEVICES="GPU-[bold]")
    assert done.returncode == 0, done.stderr
    assert "Launcher: local" in done.stdout
    assert "GPU-[bold]" in done.stdout
    assert "Remedy: To get one rank for each task, start the command with srun." in done.stdout
    assert "Problem: A GPU was allotted, but " in done.stdout
    assert done.stdout.count("Problem") == done.stdout.count("Remedy") == 2


def test_a_broken_environment_is_one_line_that_names_the_variable(launch):
    done = launch("", DOCTOR, RANK="1")
    assert (done.returncode, done.stdout) == (2, "")
    assert "WORLD_SIZE is not" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "name", "local_ranks", "masks"),
    [
        ("srun -N2 -n3 --gres=gpu:2", "slurm", [0, 1, 0], ["0,1"] * 3),
        ("torchrun --nproc-per-node 2", "torchrun", [0, 1], [None] * 2),
        ("mpiexec -n 2", "pmi", [0, 1], [None] * 2),
    ],
)
def test_under_a_launcher_rank_0_prints_one_report_of_all_ranks(launch, launcher, name, local_ranks, masks):
    done = launch(launcher, [*DOCTOR, "--json"])
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["format"], report["launcher"], report["size"]) == (1, name, len(masks))
    assert [(rank["rank"], rank["local_rank"], rank["visible_devices"]) for rank in report["ranks"]] == list(
        zip(range(len(masks)), local_ranks, masks, strict=True)
    )
    assert len({rank["host"] for rank in report["ranks"]}) == local_ranks.count(0)
    assert report["exchange"]["seconds"] > 0
    assert [problem["ranks"] for problem in report["problems"]] == ([[0, 1, 2]] if masks[0] else [])
