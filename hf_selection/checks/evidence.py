"""What the views say of each item, kept for its few likeliest classes, and how verdicts teach which to believe."""

from dataclasses import dataclass

import numpy as np

from hf_selection.checks.choice import Choice, Options, Prior, fit_choice, normalized
from hf_selection.checks.noise import Reading
from hf_selection.checks.opinions import Opinion
from hf_selection.data.labels import MISSING

CANDIDATES = 6
_FLOOR = 1e-3  # below which a view's probabilities are not told apart
_VERDICT_SLIPS = 0.05  # the share of verdicts that are expected to be wrong themselves
_SETTLED = 0.1  # the doubt under which all views agree with a label
_ANCHORS = 300
_ANCHOR_WEIGHT = 20  # of all anchors together, in verdicts


@dataclass(frozen=True)
class Evidence:
    """For each item and each of its candidates. The first candidate is the item's label, if it has one.

    Attributes:
        candidates: Their classes.
        chances: That each is the true class, before any verdict.
        features: The log-probabilities by each view and classifier, for verdicts to weigh.
        is_labelled: By item.
    """

    candidates: np.ndarray
    chances: np.ndarray
    features: np.ndarray
    is_labelled: np.ndarray

    @classmethod
    def of(
        cls, reading: Reading, given: np.ndarray, opinions: list[Opinion], trusted: np.ndarray | None = None
    ) -> Evidence:
        """The evidence of some items.

        Args:
            trusted: The posterior by a trusted split, which then stands in for the mean of the views.
        """
        careful, *bold = reading.posteriors
        chances = (2 * careful + sum(bold)) / (2 + len(bold)) if trusted is None else trusted
        views = [*reading.posteriors, *reading.predictions]
        for opinion in opinions:
            views.append(opinion.as_chances(given, chances))
            chances = (1 - opinion.weight) * chances + opinion.weight * views[-1]

        is_labelled = given != MISSING
        ranking = -(chances + 0.01 * reading.predictions[0])
        ranking[np.flatnonzero(is_labelled), given[is_labelled]] = -np.inf
        if ranking.shape[1] > CANDIDATES:
            best = np.argpartition(ranking, CANDIDATES, axis=1)[:, :CANDIDATES]
            candidates = np.take_along_axis(best, np.argsort(np.take_along_axis(ranking, best, 1)), 1)
        else:
            candidates = np.argsort(ranking)
        chances, *views = (np.take_along_axis(one, candidates, 1) for one in (chances, *views))
        is_label = np.zeros_like(chances)
        is_label[:, 0] = 3 * is_labelled  # on the scale of the log-probabilities
        features = [np.log(chances + _FLOOR / 10), *(np.log(one + _FLOOR) for one in views), is_label]
        return cls(candidates.astype(np.int16), chances, np.stack(features, -1, dtype=np.float16), is_labelled)

    def take(self, items: np.ndarray) -> Evidence:
        return Evidence(self.candidates[items], self.chances[items], self.features[items], self.is_labelled[items])

    def options(self, classes: int) -> Options:
        """With a bias for each class, and one for each change from a label to a class."""
        candidates = self.candidates.astype(np.int64)
        changes = np.where(self.is_labelled[:, None], candidates[:, :1], classes) * classes + candidates
        return Options(self.features.astype(np.float32, copy=False), [candidates, changes])


def learn(evidence: Evidence, verdicts: np.ndarray, classes: int) -> Choice:
    """How to weigh the evidence, by each item's verdict or `MISSING`.

    People look at disputed rows. So that what is found there does not spread to all others, some rows that no view
    disputes count a little too, as anchors that keep their labels.
    """
    judged = np.flatnonzero(verdicts != MISSING)
    is_right = evidence.candidates[judged] == verdicts[judged, None]
    is_right[~is_right.any(1), 1:] = True  # the true class is no candidate, but then the label is wrong at least
    settled = np.flatnonzero((evidence.chances[:, 0] > 1 - _SETTLED) & evidence.is_labelled & (verdicts == MISSING))
    anchors = settled[:: 1 + len(settled) // _ANCHORS]
    keeps = np.zeros((len(anchors), is_right.shape[1]))
    keeps[:, 0] = 1
    likelihoods = np.vstack([is_right * (1 - _VERDICT_SLIPS) + _VERDICT_SLIPS / classes, keeps])
    counts = np.append(np.ones(len(judged)), np.full(len(anchors), _ANCHOR_WEIGHT / _ANCHORS))

    weights = np.zeros(evidence.features.shape[-1])
    weights[0] = 1
    untaught = Choice(weights, [np.zeros(classes, np.float32), np.zeros((classes + 1) * classes, np.float32)])
    options = evidence.take(np.append(judged, anchors)).options(classes)
    return fit_choice(options, likelihoods, Prior(untaught, weight_spread=0.5, bias_spread=0.7), counts)


def of_tracking_alone(opinion: Opinion, given: np.ndarray, classes: int) -> Reading:
    """A reading in which every view is that of a tracked run."""
    chances = opinion.as_chances(given, normalized(np.ones((len(given), classes), np.float32)))
    return Reading([chances, chances], [chances])
