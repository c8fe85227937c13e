"""Sampling with a temperature and top-p, from one uniform number for each row."""

from collections.abc import Sequence

import torch
from torch import Tensor


def draw(logits: Tensor, uniform: Sequence[float], temperature: float, top_p: float) -> Tensor:
    """The token, (B,), at each row's quantile. The tokens stay in the vocabulary's order, so that a change in the
    logits' last bits hardly ever changes the choice.

    >>> logits = torch.tensor([[0.1, 0.6, 0.3]] * 3).log()
    >>> draw(logits, [0.05, 0.68, 0.9], 1.0, 1.0).tolist(), draw(logits, [0.05, 0.68, 0.9], 1.0, 0.8).tolist()
    ([0, 1, 2], [1, 2, 2])
    """
    logits = logits.cpu() if logits.device.type == "mps" else logits  # It has no float64.
    shares = logits.to(torch.float64, copy=True).div_(temperature).softmax(1)
    totals = (shares.masked_fill_(~_in_nucleus(shares, top_p), 0) if top_p < 1 else shares).cumsum_(1)
    points = torch.tensor(uniform, dtype=totals.dtype, device=totals.device)[:, None] * totals[:, -1:]
    return torch.searchsorted(totals, points, right=True).clamp(max=totals.shape[1] - 1)[:, 0]


def _in_nucleus(shares: Tensor, top_p: float) -> Tensor:
    """The most likely tokens whose shares reach `top_p`; of tied ones, the first.

    >>> _in_nucleus(torch.tensor([[0.125, 0.25, 0.125, 0.25, 0.25]]), 0.4).int().tolist()
    [[0, 1, 0, 1, 0]]
    """
    # Tokens below this share add up to less than 1 - top_p, so they need no sorting.
    candidates = int((shares >= (1 - top_p) / shares.shape[1]).count_nonzero(1).max())
    ranked = shares.topk(max(1, candidates)).values
    count = (ranked.cumsum(1) - ranked < top_p).sum(1, keepdim=True).clamp(min=1)
    least = ranked.gather(1, count - 1)
    inside = shares >= least
    if torch.equal(inside.count_nonzero(1), count[:, 0]):
        return inside
    tied = shares == least
    return (shares > least) | (tied & (tied.cumsum(1) <= count - (ranked > least).sum(1, keepdim=True)))
