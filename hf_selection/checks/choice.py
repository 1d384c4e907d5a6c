"""A conditional logit: a softmax over each item's candidates, by a weighted sum of what is known of each."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize

TINY = 1e-30
_SHORT_LINE = 32
_STOPPING = {"ftol": 1e-3, "maxfun": 300}


def softmax(scores: np.ndarray) -> np.ndarray:
    """Over each line. Very small values are raised, as numbers too near zero slow a processor down manyfold."""
    # NumPy is slow to reduce many short lines.
    highest = np.ascontiguousarray(scores.T).max(0) if scores.shape[1] <= _SHORT_LINE else scores.max(1)
    shifted = scores - highest[:, None]
    values = np.exp(np.maximum(shifted, -30, out=shifted), out=shifted)
    return normalized(values)


def normalized(values: np.ndarray) -> np.ndarray:
    """Each line divided by its sum, in place."""
    sums = values @ np.ones(values.shape[1], values.dtype)
    values /= sums[:, None]
    return values


@dataclass(frozen=True)
class Options:
    """What is known of each item's candidates.

    Attributes:
        features: By item, candidate and feature.
        groups: For each kind of bias, such as one for each class, the number of each candidate's bias.
    """

    features: np.ndarray
    groups: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class Choice:
    """A weight for each feature, and for each kind of bias the values by group."""

    weights: np.ndarray
    biases: list[np.ndarray] = field(default_factory=list)

    def probabilities(self, options: Options) -> np.ndarray:
        features = options.features
        flat = features.reshape(-1, features.shape[-1])
        scores = (flat @ self.weights.astype(features.dtype)).reshape(features.shape[:2])
        for values, groups in zip(self.biases, options.groups):
            scores += values[groups]
        return softmax(scores)


@dataclass(frozen=True)
class Prior:
    """Where the weights and biases are expected, and how far from there.

    Attributes:
        lowest: A bound for the weights.
    """

    centre: Choice
    weight_spread: float
    bias_spread: float = 1.0
    lowest: float | None = None


def fit_choice(options: Options, likelihoods: np.ndarray, prior: Prior, counts: np.ndarray | None = None) -> Choice:
    """The most probable weights and biases.

    Args:
        likelihoods: For each item and candidate, the chance of what was observed if that candidate is the true one.
        counts: How much each item counts. By default 1.
    """
    features = options.features.astype(np.float64)
    flat = features.reshape(-1, features.shape[-1])
    item_counts = np.ones(len(features)) if counts is None else counts
    # Only the biases that some item has are searched for.
    numbered = [np.unique(groups, return_inverse=True) for groups in options.groups]
    compact = Options(features, [places.reshape(features.shape[:2]) for _, places in numbered])
    starts = [prior.centre.weights, *(values[used] for values, (used, _) in zip(prior.centre.biases, numbered))]
    centre = np.concatenate(starts)
    cuts = np.cumsum([len(start) for start in starts])[:-1]
    is_weight = np.arange(len(centre)) < len(prior.centre.weights)
    precision = np.where(is_weight, prior.weight_spread, prior.bias_spread) ** -2.0

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, *biases = np.split(values, cuts)
        expected = Choice(weights, biases).probabilities(compact)
        joint = expected * likelihoods
        evidence = joint.sum(1) + TINY
        excess = ((expected - joint / evidence[:, None]) * item_counts[:, None]).ravel()
        gradient = np.concatenate([excess @ flat, *(np.bincount(groups.ravel(), excess) for groups in compact.groups)])
        pull = precision * (values - centre)
        return pull @ (values - centre) / 2 - item_counts @ np.log(evidence), gradient + pull

    bounds = None if prior.lowest is None else [(prior.lowest if one else None, None) for one in is_weight]
    # L-BFGS-B would wake SciPy's own BLAS threads, which then compete with NumPy's.
    best = minimize(loss_and_gradient, centre, jac=True, method="TNC", bounds=bounds, options=_STOPPING).x
    weights, *found = np.split(best, cuts)
    biases = [values.copy() for values in prior.centre.biases]
    for values, (used, _), part in zip(biases, numbered, found):
        values[used] = part
    return Choice(weights, biases)
