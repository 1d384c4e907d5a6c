"""From the evidence on a split, and any verdicts, to a doubt and a suggestion for each label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from hf_selection.checks.choice import Choice, Options
from hf_selection.checks.evidence import learn
from hf_selection.checks.inspection import Inspection
from hf_selection.checks.sampling import FEWEST_FOR_ESTIMATE, share_of
from hf_selection.checks.tags import TagTargets
from hf_selection.data.defaults import SUSPECT
from hf_selection.data.labels import MISSING
from hf_selection.data.steps import NoiseEstimate
from hf_selection.text.arrays import Column

# On clean corpora, up to 1% of the labels reach a doubt of 0.99, and under half as many the first of these thresholds.
_CAREFUL, _CAREFUL_AMID_NOISE = 0.999, 0.95
_NOISY_DOUBT, _NOISY_SHARE = 0.99, 0.025
_CORRECTIONS_TO_TRUST = 10
_FOLDS = 5
_ITEMS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Assessment:
    """For each item, the chance that its label is wrong, or NaN, and its likeliest class, or `MISSING`.

    Attributes:
        threshold: The chance from which a suggestion is safe to take.
    """

    errors: np.ndarray
    suggestions: np.ndarray
    threshold: float


class Assessor:
    """Holds the evidence on one split, so that each new verdict is quick to learn from."""

    def __init__(self, inspection: Inspection, name: str) -> None:
        self.inspection = inspection
        self.split = inspection.splits[name]
        self._is_train = name == "train"
        self._judged = inspection.judge(name)

    def read_verdicts(self, column: str | None) -> np.ndarray:
        """Each item's class by a column of verdicts, if the split has it."""
        if column is None or (not self._is_train and column not in self.split.rows.column_names):
            return np.full(len(self.split.given), MISSING)
        return self.inspection.targets.read(self.split.rows, column)

    def assess(self, verdicts: np.ndarray) -> Assessment:
        """With these verdicts, which only on train also teach about the other items."""
        given = self.split.given
        found = self._by_model(verdicts)
        is_verified = verdicts != MISSING
        errors = np.where(is_verified & (given != MISSING), verdicts != given, found.errors)
        return Assessment(errors, np.where(is_verified, verdicts, found.suggestions), found.threshold)

    def columns(self, verdicts: np.ndarray, assessment: Assessment, verified: str | None) -> dict[str, Column]:
        """The columns that `check_labels` adds."""
        split = self.split
        targets = self.inspection.targets
        verified = verified if verified in split.rows.column_names else None
        errors = assessment.errors
        of_tags = {}
        if isinstance(targets, TagTargets):
            given_tags = targets.tags(split.rows, targets.label)
            is_misplaced = targets.valid_tags(split.rows, split.given, verified) != given_tags
            errors = np.where(is_misplaced, 1.0, errors)
            of_tags["token_error"] = pa.LargeListArray.from_arrays(
                split.items.offsets, pa.array(errors, from_pandas=True)
            )
        worst = np.full(len(split.rows), np.nan)
        np.fmax.at(worst, split.items.owners(), errors)
        is_verified = self.verified_rows(verdicts)
        priorities = split.draws.priorities(self.worth(assessment), split.has_content & ~is_verified, is_verified.sum())
        return {
            "label_error": pa.array(worst, from_pandas=True),
            "suggested_label": targets.write(split.rows, assessment.suggestions, verified),
            "review_priority": pa.array(priorities),
            **of_tags,
        }

    def verified_rows(self, verdicts: np.ndarray) -> np.ndarray:
        return self.split.items.sums(verdicts != MISSING) > 0

    def worth(self, assessment: Assessment) -> np.ndarray:
        """Of a verdict on each row: the wrong labels that it is expected to hold."""
        return self.split.items.sums(np.nan_to_num(assessment.errors, nan=0.05))

    def estimate(self, verdicts: np.ndarray, *, all_random: bool) -> NoiseEstimate | None:
        """The share of rows with a wrong label before and after `relabel`, if enough were drawn at random.

        What `relabel` does to the other rows is tried on the verified ones, each without its own verdict.
        """
        split = self.split
        is_labelled = split.has_content & (split.items.sums(split.given != MISSING) > 0)
        is_verified = self.verified_rows(verdicts) & is_labelled
        sample = np.flatnonzero(is_verified) if all_random else split.draws.random_sample(is_labelled, is_verified)
        if len(sample) < FEWEST_FOR_ESTIMATE:
            return None
        order = split.draws.random_order
        folds = np.full(len(split.rows), -1)
        folds[order[is_verified[order]]] = np.arange(is_verified.sum()) % _FOLDS
        mended = split.given.copy()
        for fold in range(_FOLDS):
            is_held_out = np.repeat(folds == fold, split.items.lengths)
            found = self._by_model(np.where(is_held_out, MISSING, verdicts))
            is_changed = is_held_out & (found.errors >= found.threshold)
            mended[is_changed] = found.suggestions[is_changed]

        def wrong_rows(classes: np.ndarray) -> np.ndarray:
            return split.items.sums((verdicts != MISSING) & (classes != MISSING) & (classes != verdicts)) > 0

        left_wrong = wrong_rows(mended)
        mended_by_hand = left_wrong.sum() / is_labelled.sum()
        before = share_of(wrong_rows(split.given)[sample])
        return NoiseEstimate(len(sample), before, share_of(left_wrong[sample], less=mended_by_hand))

    def _by_model(self, verdicts: np.ndarray) -> Assessment:
        inspection = self.inspection
        given = self.split.given
        items = self._judged.items
        evidence = self._judged.evidence
        known = inspection.numbers[verdicts[items]]
        chances = evidence.chances
        if self._is_train and (known != MISSING).any():
            chances = self._taught_chances(learn(evidence, known, len(inspection.classes)))
        errors = np.full(len(given), np.nan)
        errors[items] = np.where(evidence.is_labelled, np.clip(1 - chances[:, 0], 0, 1), np.nan)
        suggestions = given.copy()
        suggestions[items] = inspection.classes[evidence.candidates[np.arange(len(items)), chances.argmax(1)]]

        corrections = np.count_nonzero((verdicts != MISSING) & (given != MISSING) & (verdicts != given))
        if corrections >= _CORRECTIONS_TO_TRUST or inspection.settings.trusted is not None:
            return Assessment(errors, suggestions, SUSPECT)
        is_noisy = np.count_nonzero(errors >= _NOISY_DOUBT) >= _NOISY_SHARE * len(items)
        return Assessment(errors, suggestions, _CAREFUL_AMID_NOISE if is_noisy else _CAREFUL)

    def _taught_chances(self, choice: Choice) -> np.ndarray:
        if len(self._judged.items) <= _ITEMS_AT_ONCE:
            return choice.probabilities(self._options)
        chunks = np.array_split(np.arange(len(self._judged.items)), 1 + len(self._judged.items) // _ITEMS_AT_ONCE)
        options = (self._judged.evidence.take(chunk).options(len(self.inspection.classes)) for chunk in chunks)
        return np.concatenate([choice.probabilities(one) for one in options])

    @cached_property
    def _options(self) -> Options:
        return self._judged.evidence.options(len(self.inspection.classes))
