from functools import partial

import numpy as np
from scipy import stats
from sklearn import metrics as sk

from tests.catalogue import Case
from tests.catalogue.classification import N, via


def numbers(random):
    target = random.normal(size=N) * 10.0 ** random.integers(-3, 3, N)
    return target + random.normal(size=N), target


def narrow(random):
    return tuple(side.astype(np.float32) for side in numbers(random))


def ties(random):
    return random.integers(0, 5, N), random.integers(0, 8, N) / 2


def outputs(random):
    target = random.normal(size=(N, 3)) * [1, 10, 100]
    return target + random.normal(size=(N, 3)), target


def images(random):
    return random.integers(0, 256, (2, N, 4, 5), np.uint8)


def wide(function):
    """The reference in float64, with each sample's values in one row."""

    def widened(prediction, target, **weight):
        prediction, target = (side.astype(float).reshape(N, -1) for side in (prediction, target))
        return function(target, prediction, **weight)

    return widened


def pearson(prediction, target, sample_weight=None):
    covariance = np.cov(prediction.astype(float), target.astype(float), aweights=sample_weight)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def mean(prediction, _, sample_weight=None):
    return np.average(prediction.reshape(N, -1).mean(1), weights=sample_weight)


case = partial(Case, weighted=True)

CASES = [
    *(case("mean", data, mean) for data in (numbers, ties, outputs)),
    *(case("mse", data, wide(sk.mean_squared_error)) for data in (numbers, narrow, outputs, images)),
    *(case("mae", data, wide(sk.mean_absolute_error)) for data in (numbers, ties, images)),
    case("mape", outputs, wide(sk.mean_absolute_percentage_error)),
    *(case("rmse", data, via(sk.root_mean_squared_error)) for data in (numbers, outputs)),
    *(case("r2", data, wide(sk.r2_score)) for data in (numbers, narrow, outputs)),
    *(case("pearson", data, pearson) for data in (numbers, narrow, ties)),
    Case("pearson", outputs, lambda x, y: stats.pearsonr(x, y).statistic.mean()),
    *(Case("spearman", data, lambda x, y: stats.spearmanr(x, y).statistic) for data in (numbers, ties)),
    *(Case("kendall", data, lambda x, y: stats.kendalltau(x, y).statistic) for data in (numbers, ties)),
]
