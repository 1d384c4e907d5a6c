"""Learning from a split whose labels are known to be right."""

import numpy as np

from hf_selection.checks.choice import TINY, Choice, Options, Prior, fit_choice
from hf_selection.checks.features import Items
from hf_selection.checks.noise import Classifier, NoiseModel, Reading, fitted_table, posterior

_TABLE_ROUNDS = 30


class TrustedModel:
    """A classifier whose probabilities hold for true classes, and so reveal the mistakes that train makes throughout.

    It weighs what was learned from train against what the trusted items teach by themselves.
    """

    def __init__(self, noise: NoiseModel, trusted: Items, classes: np.ndarray, train: Items, given: np.ndarray) -> None:
        count = len(noise.classifier.log_shares)
        self._classifier = Classifier(trusted, classes, count)
        reading = noise.reading(trusted, classes, is_train=False)
        options = self._options(reading, self._classifier.own_scores)
        weights = np.zeros(options.features.shape[-1])
        weights[0] = 0.5
        prior = Prior(Choice(weights, [np.zeros(count)]), weight_spread=1, lowest=0)
        self._choice = fit_choice(options, np.eye(count)[classes], prior)
        self._table = fitted_table(self._predictions(noise.own_reading(), train), given, _TABLE_ROUNDS)

    def posterior(self, reading: Reading, items: Items, given: np.ndarray) -> np.ndarray:
        return posterior(self._predictions(reading, items), given, self._table)

    def _predictions(self, reading: Reading, items: Items) -> np.ndarray:
        return self._choice.probabilities(self._options(reading, self._classifier.scores(items)))

    def _options(self, reading: Reading, scores: list[np.ndarray]) -> Options:
        features = np.stack([*(np.log(one + TINY) for one in reading.predictions), *scores], -1)
        classes = np.broadcast_to(np.arange(features.shape[1]), features.shape[:2])
        return Options(features, [classes])
