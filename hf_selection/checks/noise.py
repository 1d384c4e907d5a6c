"""What a label's true class is likely to be, by several views of the data.

Each view has a classifier, and a table of how often each true class is given each label.

- The careful view learns from the labels as they are, by vectors and tokens together. It finds slips, but takes a
  mistake that was made throughout for the rule.
- The two bold views, one by vectors and one by tokens, learn again and again from their own corrections. They find such
  mistakes where the classes are the data's natural groups, and drift away from good labels where they are not.

Nothing in the labels tells which case holds. So the views are averaged, and a label is surely wrong only if all agree.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from hf_selection.checks.choice import Choice, Options, Prior, fit_choice, normalized, softmax
from hf_selection.checks.classifiers import Space, TokenSpace, VectorSpace, class_shares
from hf_selection.checks.features import Items
from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.labels import MISSING

_USUAL_NOISE = 0.1
_TABLE_ROUNDS, _VECTOR_ROUNDS, _TOKEN_ROUNDS = 10, 20, 8
_CELLS_FOR_WEIGHTS = 100_000  # items times classes
_LEAST_GAIN = 4.0  # in log-likelihood over all items, beyond which it is no chance that the classes can be told apart


@dataclass(frozen=True)
class Reading:
    """Each item's chance of each class. Only `posteriors` know the item's own label.

    Attributes:
        posteriors: By view, the careful one first.
        predictions: By classifier, the careful one first.
    """

    posteriors: list[np.ndarray]
    predictions: list[np.ndarray]


@dataclass(frozen=True)
class _View:
    """A classifier's log-probabilities of the training items, and its table."""

    own_scores: np.ndarray
    table: np.ndarray


class Classifier:
    """The scores of vectors and of tokens, learned from the labels as they are."""

    def __init__(self, items: Items, given: np.ndarray, classes: int) -> None:
        self.memberships = np.eye(classes, dtype=np.float32)[given]
        self.log_shares = np.log(class_shares(self.memberships))
        self.space = VectorSpace(items.vectors)
        self._gaussians = self.space.fit(self.memberships)
        self.own_scores = [self.space.own_scores(self._gaussians, self.memberships)]
        self._tokens = None
        if items.phrases is not None:
            self._tokens = TokenSpace(items, classes, is_tempered=True)
            self._counts = self._tokens.fit(self.memberships)
            self.own_scores.append(self._tokens.own_scores(self._counts, self.memberships))

    def scores(self, items: Items) -> list[np.ndarray]:
        scores = [self.space.scores(self._gaussians, items)]
        if self._tokens is not None:
            scores.append(self._tokens.scores(self._counts, items))
        return scores


class NoiseModel:
    """Learned from labelled items.

    Raises:
        NoEvidenceError: The items do not predict their labels at all.
    """

    def __init__(self, items: Items, given: np.ndarray, classes: int) -> None:
        self._given = given
        self._usual = usual_table(classes)
        self.classifier = Classifier(items, given, classes)
        self._weights = self._fitted_weights()
        self._views = [self._careful_view()]
        self._bold_scores: list[Callable[[Items], np.ndarray]] = []
        self._add_bold_view(self.classifier.space, _VECTOR_ROUNDS)
        if items.tokens is not None:
            self._add_bold_view(TokenSpace(items, classes, is_tempered=False), _TOKEN_ROUNDS)

    def own_reading(self) -> Reading:
        """Of the items that it learned from."""
        scores = [view.own_scores for view in self._views]
        return _reading(scores, [view.table for view in self._views], self.classifier.own_scores, self._given)

    def reading(self, items: Items, given: np.ndarray, *, is_train: bool) -> Reading:
        """Of other items. Those of another split need not have been labelled with the mistakes of train."""
        tables = [view.table if is_train else self._usual for view in self._views]
        plain_scores = self.classifier.scores(items)
        scores = [self._mixed(plain_scores), *(bold_scores(items) for bold_scores in self._bold_scores)]
        return _reading(scores, tables, plain_scores, given)

    def _fitted_weights(self) -> list[float]:
        """Of the classifier's scores, and last of the classes' shares."""
        classifier = self.classifier
        count = max(1000, _CELLS_FOR_WEIGHTS // len(self._usual))
        some = slice(None, None, 1 + len(self._given) // count)
        options = with_shares([scores[some] for scores in classifier.own_scores], classifier.log_shares)
        likelihoods = likelihoods_of(self._given[some], self._usual)
        usual_weights = np.array([0.3, *np.ones(len(classifier.own_scores))])
        # A weight below zero would read a label off the gap that leaving the item out makes.
        prior = Prior(Choice(usual_weights), weight_spread=2, lowest=0)
        return fit_choice(options, likelihoods, prior).weights.tolist()

    def _mixed(self, scores: list[np.ndarray]) -> np.ndarray:
        terms = zip(self._weights, [*scores, self.classifier.log_shares])
        return np.asarray(sum(weight * term for weight, term in terms))

    def _careful_view(self) -> _View:
        own_scores = self._mixed(self.classifier.own_scores)
        predictions = softmax(own_scores)
        self._require_evidence(predictions)
        return _View(own_scores, fitted_table(predictions, self._given))

    def _require_evidence(self, predictions: np.ndarray) -> None:
        chances = np.einsum("ij,ij->i", predictions, likelihoods_of(self._given, self._usual))
        gain = np.sum(np.log(chances) - self.classifier.log_shares[self._given])
        if gain < _LEAST_GAIN:
            raise NoEvidenceError(
                "The rows do not predict their labels any better than chance, so nothing tells wrong labels from "
                "right ones. Check `text=` and `label=`, give more rows, or name a `model=` that knows the subject."
            )

    def _add_bold_view[Fitted](self, space: Space[Fitted], rounds: int) -> None:
        memberships = self.classifier.memberships
        table = self._usual
        for _ in range(rounds):
            classes = space.fit(memberships)
            log_shares = np.log(class_shares(memberships))
            own_scores = space.own_scores(classes, memberships) + log_shares
            memberships = softmax(own_scores + likelihoods_of(self._given, np.log(table)))
            table = _table_of(memberships, self._given)
        self._views.append(_View(own_scores, table))
        self._bold_scores.append(lambda items: space.scores(classes, items) + log_shares)


def with_shares(scores: list[np.ndarray], log_shares: np.ndarray) -> Options:
    return Options(np.stack([*scores, np.broadcast_to(log_shares, scores[0].shape)], -1))


def usual_table(classes: int) -> np.ndarray:
    """By true class and label."""
    table = np.full((classes, classes), _USUAL_NOISE / (classes - 1), np.float32)
    np.fill_diagonal(table, 1 - _USUAL_NOISE)
    return table


def likelihoods_of(given: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each item, the table's column for its label. `MISSING` picks a last column, which favours no class."""
    assert MISSING == -1
    return np.vstack([table.T, np.ones(len(table), table.dtype)])[given]


def posterior(predictions: np.ndarray, given: np.ndarray, table: np.ndarray) -> np.ndarray:
    return normalized(predictions * likelihoods_of(given, table))


def fitted_table(predictions: np.ndarray, given: np.ndarray, rounds: int = _TABLE_ROUNDS) -> np.ndarray:
    """The table that best explains the labels by these predictions."""
    table = usual_table(predictions.shape[1])
    for _ in range(rounds):
        table = _table_of(posterior(predictions, given, table), given)
    return table


def _table_of(memberships: np.ndarray, given: np.ndarray) -> np.ndarray:
    items, classes = memberships.shape
    labelled = csr_array((np.ones(items, np.float32), given, np.arange(items + 1)), (items, classes))
    return normalized((labelled.T @ memberships).T + usual_table(classes))


def _reading(
    scores: list[np.ndarray], tables: list[np.ndarray], plain_scores: list[np.ndarray], given: np.ndarray
) -> Reading:
    posteriors = [softmax(one + likelihoods_of(given, np.log(table))) for one, table in zip(scores, tables)]
    # All but the careful classifier are too sure of themselves for their probabilities to tell items apart.
    return Reading(posteriors, [softmax(scores[0]), *(softmax(one / 2) for one in [*scores[1:], *plain_scores])])
