"""Intervals and comparisons, against SciPy, sacreBLEU and simulation."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

import samescore as ss
from samescore import metrics as m
from samescore._engine.eval_state import Totals
from samescore._results.intervals import Resampling, holm, mcnemar, pairwise_p_values
from samescore._results.resampling import Rescorer
from tests.catalogue import all_cases
from tests.stats.test_statistics import Made


def right(count, total):
    return m.Accuracy()([1] * count + [0] * (total - count), [1] * total)


@pytest.mark.parametrize("count", [0, 17, 20])
def test_a_plain_proportion_gets_wilsons_interval_kept_or_not(count):
    expected = stats.binomtest(count, 20).proportion_ci(0.9, "wilson")
    streamed = ss.Evaluator("accuracy")
    streamed.add([1] * count + [0] * (20 - count), [1] * 20)
    for result in (right(count, 20), streamed.compute()):
        interval = result.interval("accuracy", level=0.9)
        assert (interval.method, tuple(interval)) == ("Wilson", pytest.approx(tuple(expected), abs=1e-12))


def test_what_counts_as_a_plain_proportion():
    positive = Made(lambda p, t, _: {"s": ss.Sum(p > 0)}, lambda totals: {"share": totals["s"].mean})
    for result, key, plain in [
        (positive([1.0, -1.0, 2.0]), "share", True),
        (m.ExactMatch()(["a", "b"], ["a", "c"]), "exact_match", True),
        (m.Accuracy(ignore_index=9)([1, 0, 1], [1, 1, 9]), "accuracy", True),
        (m.Accuracy(ignore_index=9)([[1, 0], [1, 1]], [[1, 1], [1, 1]]), "accuracy", False),
        (m.Accuracy()([1, 0], [1, 1], weight=[1, 2]), "accuracy", False),
        (m.Mean()([1.0, 0.0, 1.0]), "mean", True),
        (m.Ece(scores="probabilities")([1.0, 0, 1], [1, 0, 0]), "ece", False),
        (m.Mse()([1.0, 0.5], [1.0, 1.0]), "mse", False),
    ]:
        assert (result.interval(key).method == "Wilson") == plain


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_a_resample_scores_as_its_samples_would(case):
    random = np.random.default_rng(4)
    prediction, target, inputs = (*case.data(random), None)[:3]
    evaluator, size = ss.Evaluator(case.spec), len(prediction)
    evaluator.add(
        prediction,
        target,
        inputs=inputs,
        ids=range(size),
        weight=random.random(size) if case.weighted else None,
    )
    result = evaluator.compute()
    (member,), times = evaluator._metric_set.members, random.multinomial(size, np.ones(size) / size)
    rescored = Rescorer(member, result._kept_samples.of(member))(times[None])
    drawn = Totals.of(result._kept_samples.samples.take(np.repeat(np.arange(size), times)))
    expected = {
        key: score.value for key, score in member.scores(drawn).items() if isinstance(score.value, float)
    }
    assert {key: values[0] for key, values in rescored.items()} == pytest.approx(
        expected, rel=1e-9, nan_ok=True
    )


def labels(random, size, kinds=4):
    return random.integers(0, kinds, size), random.integers(0, kinds, size)


def class_scores(random, size):
    return random.integers(0, 3, (size, 4)).astype(np.float32), random.integers(0, 4, size)


def binary_scores(random, size):
    return random.choice([-0.0, 0.0, 0.5, 0.7, 2.0], size), random.integers(0, 2, size)


AT_ONCE = [
    *(
        (f"{name}(average={how})", labels)
        for name in ("f1", "precision", "recall")
        for how in ("macro", "micro", "weighted")
    ),
    *((f"{name}(ignore_index=0)", labels) for name in ("f1", "mcc", "kappa")),
    ("f1(ignore_index=1)", lambda random, size: labels(random, (size, 5))),
    ("f1(average=binary)", lambda random, size: labels(random, size, 3)),
    ("recall(average=binary, threshold=0.6)", binary_scores),
    ("f1", lambda random, size: [side.astype(str) for side in labels(random, size)]),
    ("mcc", labels),
    ("kappa", class_scores),
    ("spearman", binary_scores),
    ("spearman", lambda random, size: random.random((2, size), np.float32)),
    ("auroc", binary_scores),
    ("auroc(ignore_index=2)", lambda random, size: (random.random(size), random.integers(0, 3, size))),
    (
        "auroc(multilabel=True)",
        lambda random, size: (random.random((size, 3)), random.integers(0, 2, (size, 3))),
    ),
    ("auroc(scores=logits, average=weighted)", class_scores),
    ("average_precision", binary_scores),
    ("average_precision(scores=logits)", class_scores),
]


@pytest.mark.parametrize("size", [3, 60])
@pytest.mark.parametrize(("spec", "data"), AT_ONCE, ids=[spec for spec, _ in AT_ONCE])
def test_resamples_scored_at_once_have_the_bits_of_each_scored_alone(spec, data, size):
    random = np.random.default_rng(1)
    evaluator = ss.Evaluator({"key": spec})
    evaluator.add(*data(random, size), ids=range(size))
    (member,), times = evaluator._metric_set.members, random.multinomial(size, np.ones(size) / size, 25)
    kept_samples = evaluator.compute()._kept_samples
    rescorer = Rescorer(member, kept_samples.of(member))
    drawn = (Totals.of(kept_samples.samples.take(np.repeat(np.arange(size), row))) for row in times)
    assert rescorer._resampler is not None
    np.testing.assert_array_equal(
        rescorer(times)["key"], [member.scores(each)["key"].value for each in drawn]
    )


def test_a_resample_too_large_for_64_bits_is_scored_alone():
    result = m.Mcc()([1, 1, 0, 0], [1, 0, 0, 0])
    (member,) = result._kept_samples.metric_set.members
    rescored = Rescorer(member, result._kept_samples.of(member))(np.full((1, 4), 2**40))
    assert rescored["mcc"] == [pytest.approx(3**-0.5)]


@pytest.mark.parametrize("metric", [m.Pearson(), m.R2()], ids=["pearson", "r2"])
def test_resampled_moments_survive_offsets_and_extreme_scales(metric):
    x, y = np.random.default_rng(0).integers(0, 100, (2, 50)).astype(float)
    expected = tuple(metric(x, x + y).interval(metric.name, resamples=50))
    for change in (lambda v: v + 2.0**45, lambda v: v * 2.0**900, lambda v: v * 2.0**-900):
        found = metric(change(x), change(x + y)).interval(metric.name, resamples=50)
        assert tuple(found) == pytest.approx(expected, rel=1e-12)


def test_a_resampled_correlation_is_at_most_1_and_a_constant_one_has_none():
    x = np.random.default_rng(0).random(30)
    assert 1 - 1e-15 < m.Pearson()(x, 0.3 * x).interval("pearson").high <= 1
    # Only resamples with the last sample vary, and they lie on one line.
    found = m.Pearson()([0.1, 0.1, 0.1, 0.7], [0.3, 0.3, 0.3, 0.2]).interval("pearson")
    assert tuple(found) == pytest.approx((-1, -1))
    assert "had no score" in found.method


def test_the_bootstrap_agrees_with_scipys():
    errors = np.random.default_rng(0).exponential(size=400)
    ours = m.Mean()(errors).interval("mean", resamples=20_000)
    theirs = stats.bootstrap(
        [errors], np.mean, n_resamples=20_000, method="percentile", rng=0
    ).confidence_interval
    assert tuple(ours) == pytest.approx(tuple(theirs), abs=0.004)
    assert ours.method == "percentile bootstrap, 20,000 resamples"


@pytest.mark.parametrize("ids", [False, True])
def test_an_interval_depends_on_the_seed_and_not_on_the_order(ids):
    values = np.random.default_rng(0).normal(size=90)

    def interval(order, seed):
        evaluator = ss.Evaluator("mean", keep_samples=True)
        for rows in np.array_split(order, 4):
            evaluator.add(values[rows], ids=rows if ids else None)
        return evaluator.compute().interval("mean", seed=seed)

    assert interval(np.arange(90), 0) == interval(np.arange(90)[::-1], 0) != interval(np.arange(90), 1)


def test_clusters_are_resampled_whole_and_slices_have_intervals():
    values = np.random.default_rng(0).normal(size=30)
    documents = np.repeat(np.arange(30), 20)
    result = m.Mean()(values[documents], slices={"document": documents, "half": documents < 15})
    assert tuple(result.interval("mean", cluster="document")) == pytest.approx(
        tuple(m.Mean()(values).interval("mean"))
    )
    assert result.by("half")[True].interval("mean") == m.Mean()(values[documents[:300]]).interval("mean")


def test_memory_does_not_grow_with_the_resamples():
    result, peaks = m.Mean()(np.arange(2000.0)), []
    result.interval("mean")
    for resamples in (200, 5000):
        tracemalloc.start()
        result.interval("mean", resamples=resamples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 16 * 5000  # The scores themselves, and no more.


def test_resamples_without_a_score_are_counted_and_an_undefined_score_has_no_interval():
    assert "had no score" in m.Auroc()([0.1, 0.5, 0.9], [0, 0, 1]).interval("auroc").method
    assert math.isnan(m.Mean()([1.0, 2.0], slices={"doc": [0, 0]}).interval("mean", cluster="doc").low)
    assert math.isnan(m.Mcc()([1, 1], [0, 1]).interval("mcc").low)


def test_an_interval_says_what_it_lacks():
    evaluator = ss.Evaluator("mse")
    evaluator.add([1.0], [2.0])
    with pytest.raises(ss.InputError, match="keep_samples=True"):
        evaluator.compute().interval("mse")
    for options, message in [
        ({"level": 95}, "level is 95"),
        ({"cluster": "doc"}, "names no slice"),
        ({"resamples": 0}, "resamples"),
    ]:
        with pytest.raises(ss.InputError, match=message):
            right(1, 2).interval("accuracy", **options)


def test_right_or_wrong_outcomes_get_mcnemars_exact_test():
    comparison = ss.compare(right(21, 30), right(15, 30), "accuracy")
    assert (comparison.difference, comparison.p_value) == (pytest.approx(0.2), 0.03125)
    assert 0 < comparison.low < 0.2 < comparison.high
    for wins, losses in [(3, 9), (40, 40), (5200, 5000), (0, 1)]:
        assert mcnemar(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue, rel=1e-9)


def test_other_sums_get_a_permutation_test_that_agrees_with_scipys():
    random = np.random.default_rng(1)
    first = random.normal(size=12)
    second = first + random.normal(0.4, size=12)
    exact = stats.permutation_test(
        [first, second], lambda a, b: (a - b).mean(), permutation_type="samples"
    ).pvalue
    comparison = ss.compare(m.Mean()(first), m.Mean()(second), "mean", resamples=40_000)
    assert (comparison.method, comparison.p_value) == ("paired permutation", pytest.approx(exact, abs=0.006))


def test_a_comparison_of_rankings_ignores_their_scales():
    random = np.random.default_rng(2)
    target = random.integers(0, 2, 300)
    scores = target + random.normal(size=300)
    assert ss.compare(m.Auroc()(scores, target), m.Auroc()(100 + scores * 7, target), "auroc").p_value == 1
    assert (
        ss.compare(m.Auroc()(scores + target, target), m.Auroc()(scores, target), "auroc").p_value == 1 / 1001
    )


def test_results_that_cannot_be_paired_are_refused():
    with pytest.raises(ss.CoverageError, match="1 only in the baseline, such as 3"):
        ss.compare(right(1, 3), right(1, 4), "accuracy")
    with pytest.raises(ss.InputError, match="average:micro"):
        ss.compare(m.F1()([1, 0], [1, 0]), m.F1(average="micro")([1, 0], [1, 0]), "f1")


def test_holm_steps_down_and_passes_over_what_is_undefined():
    assert holm([0.01, math.nan, 0.04, 0.03, 0.5]) == pytest.approx(
        [0.04, math.nan, 0.09, 0.09, 0.5], nan_ok=True
    )


def test_per_sample_scores_come_in_id_order():
    evaluator = ss.Evaluator("accuracy, f1, log_loss(scores=probabilities)")
    evaluator.add([[0.75, 0.25], [0.5, 0.5]], [1, 0], ids=[7, 2], slices={"language": ["de", "fr"]})
    table = {name: column.tolist() for name, column in evaluator.compute().per_sample().items()}
    assert table == {
        "id": [2, 7],
        "language": ["fr", "de"],
        "accuracy": [1, 0],
        "log_loss": [math.log(2), math.log(4)],
    }


def lines(data, name):
    return (data / "wmt24/cs-uk" / name).read_text().split("\n")[1:-1]


@pytest.mark.slow
def test_bleu_agrees_with_sacrebleus_paired_tests(data):
    from sacrebleu import BLEU
    from sacrebleu.significance import PairedTest

    references, *systems = (
        lines(data, name)[:300] for name in ("refA.txt", "systems/GPT-4.txt", "systems/CUNI-Transformer.txt")
    )
    baseline, result = (m.Bleu()(system, references) for system in systems)
    theirs = {
        test: PairedTest(list(zip("ab", systems, strict=True)), {"BLEU": BLEU()}, [references], test, 5000)()[
            1
        ]["BLEU"][1]
        for test in ("ar", "bs")
    }
    assert ss.compare(result, baseline, "bleu", resamples=5000).p_value == pytest.approx(
        theirs["ar"].p_value, abs=0.02
    )
    low, high = result.interval("bleu", resamples=5000)
    assert (high - low) / 2 == pytest.approx(theirs["bs"].ci, rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["accuracy", "mse", "auroc", "bleu"])
def test_95_percent_intervals_cover_the_truth_93_to_97_percent_of_the_time(key, data):
    random, size, trials = np.random.default_rng(0), 1000, 800
    if key == "bleu":
        corpus = [np.array(lines(data, name), object) for name in ("systems/GPT-4.txt", "refA.txt")]
    truth = {"accuracy": 0.8, "mse": 1.0, "auroc": ndtr(1 / math.sqrt(2))}.get(key) or m.Bleu()(*corpus)[
        "bleu"
    ]

    def result():
        noise, target = random.normal(size=size), random.integers(0, 2, size)
        if key == "bleu":
            rows = random.integers(len(corpus[0]), size=size)
            return m.Bleu()(corpus[0][rows], corpus[1][rows])
        if key == "accuracy":
            return m.Accuracy()(target ^ (random.random(size) > 0.8), target)
        return {"mse": m.Mse, "auroc": m.Auroc}[key]()(target + noise, target)

    covered = sum(
        low <= truth <= high for low, high in (result().interval(key, resamples=500) for _ in range(trials))
    )
    print(f"{key}: {covered / trials:.1%}")
    assert 0.93 <= covered / trials <= 0.97


def test_three_samples_prove_nothing():
    ours, theirs = (m.Spearman()(prediction, [1, 2, 3]) for prediction in ([1, 2, 3], [3, 2, 1]))
    assert ss.compare(ours, theirs, "spearman").p_value == 0.25


def fid(seed, *, keep_samples=True):
    evaluator = ss.Evaluator({"distance": "fid", "error": "mse"}, keep_samples=keep_samples)
    made, real = (np.random.default_rng(each).normal(size=(20, 3)) for each in (seed, 0))
    evaluator.add(made, real, ids=np.arange(20) if keep_samples else None, slices={"half": np.arange(20) % 2})
    result = evaluator.compute()
    result._add_macros("half")
    return result


@pytest.mark.parametrize("key", ["distance", "distance_macro"])
def test_a_score_that_a_bootstrap_would_bias_gets_a_difference_but_no_interval_or_test(key):
    ours, theirs = fid(1), fid(2)
    compared = ss.compare(ours, theirs, key)
    assert compared.difference == pytest.approx(ours[key] - theirs[key])
    assert math.isnan(compared.p_value)
    for found in (compared, ours.interval(key), fid(1, keep_samples=False).interval(key)):
        assert np.isnan([found.low, found.high]).all()
        assert "would bias a bootstrap" in found.method
    assert math.isfinite(ss.compare(ours, theirs, "error").p_value)


def test_another_ranks_copy_and_the_tests_of_a_standing_know_of_the_bias_too():
    assert math.isnan(ss.Result._decode(fid(1)._encode()).interval("distance").low)
    sides = [fid(seed)._sides("distance", Resampling())[0] for seed in (1, 2)]
    assert math.isnan(pairwise_p_values(sides)[0, 1])
