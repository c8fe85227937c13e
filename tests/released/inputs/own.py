"""A user's models, metric and scorer."""

from dataclasses import dataclass

import numpy as np

import samescore as ss

PRAISE = {"best", "beautifully", "clever", "fine", "funny", "gorgeous", "gripping", "joyful", "wonderful"}


def praise(text):
    return len(PRAISE & {word.strip(".,").lower() for word in text.split()})


def sentiment(batch):
    return ["positive" if praise(review) else "negative" for review in batch["review"]]


def optimist(batch):
    return ["positive"] * len(batch["review"])


class Price:
    def __init__(self, device):
        self.per_metre = 2.5

    def __call__(self, batch):
        return [self.per_metre * float(area) for area in batch["area"]]


def answer(batch):
    return ["Paris\nand more" if "France" in prompt else prompt.split()[-1] for prompt in batch["prompt"]]


def writer(batch):
    return [f"I find it {label}." for label in sentiment(batch)]


def chooser(batch):
    return [[-2.0, -2.125 + praise(review)] for review in batch["review"]]


def reader(batch):
    return [np.array([len(word) / 4 for word in review.split()]) for review in batch["review"]]


@dataclass(frozen=True, kw_only=True)
class Gap(ss.Metric):
    scale: float = 1.0

    def measure(self, prediction, target, inputs):
        gap = (prediction - target) * self.scale
        return {"gap": ss.Sum(gap), "least": ss.Min(gap), "most": ss.Max(gap)}

    def value(self, totals):
        return {"mean_gap": totals["gap"].mean}


@dataclass(frozen=True, kw_only=True)
class Length(ss.Scorer):
    gpus = 0

    def load(self, device):
        return 8

    def score(self, prediction, target, inputs):
        return [len(text) / self.loaded for text in prediction]
