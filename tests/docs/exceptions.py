"""The examples that tests/test_docs.py does not run itself, each by its page and a part of its text.

Their Python is still compiled, their flags are still parsed, and the files that they name must exist.
"""

_SUITE = "test_the_examples_run"  # The page `suites` runs it, on four rows of each dataset.

#: Another test runs the same, with the launcher, cluster or installation that it needs.
ELSEWHERE = {
    "README": {
        "samescore run examples/suite.yaml": _SUITE,
        "--benchmarks": "test_the_benchmarks_have_lm_evals_scores_and_the_same_bits_on_any_workers",
    },
    "command-line": {"samescore run examples/suite.yaml": _SUITE},
    "gpu": {"DeviceError": "test_a_gpu_that_cannot_be_used_is_an_error_that_says_why"},
    "executors": {
        "CUDA_VISIBLE_DEVICES": "test_each_worker_has_gpus_of_its_own_until_it_ends",
        "--executor slurm": "test_a_real_model_and_scorer_give_the_same_bits_on_every_executor",
    },
    "launching": {
        "samescore doctor": "test_under_a_launcher_rank_0_prints_one_report_of_all_ranks",
        "torchrun --nproc": "test_torchrun",
        "srun --nodes": "test_srun",
        "mpiexec -n": "test_under_mpich_a_script_that_uses_torch_gets_a_torch_group",
    },
    "integrations": {
        "dgl.dataloading": "test_the_nodes_that_dgls_loader_repeats_count_once",
        "init_device_mesh": "test_both_layouts_report_what_scikit_learn_and_scipy_find_on_one_process",
        "torchrun --nproc": "test_the_example_runs_without_any_files",
    },
}

#: Nothing runs these, for this reason.
NOWHERE = {
    "README": {"pip install": "It needs the package index. `make test-install` installs in this way."},
    "lm-eval": {
        "lm-eval:arc_easy": "It needs the hub's datasets. tests/benchmarks/lm_eval runs these from a folder."
    },
    "executors": {"pip install": "It needs the package index."},
    "development": {"library:   dataset ->": "It is a diagram.", "--- work items --->": "It is a diagram."},
    "gpu": {"make test-gpu": "It needs a GPU.", "make bench-gpu": "It needs a GPU."},
    "integrations": {
        "build_loader(": "It is a sketch of the code to be replaced.",
        "NeighborLoader(": "It is the code to be replaced, and needs pyg-lib.",
    },
    "launching": {"import horovod": "Horovod is not installed."},
    "text": {
        "Comet(model=": "It needs COMET's published weights.",
        "--metrics bleu,comet": "It needs COMET's published weights, and a GPU.",
    },
}
