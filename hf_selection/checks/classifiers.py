"""Two classifiers that need only sums. Each can score its own training items as if it had not seen them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from hf_selection.checks.features import Items
from hf_selection.text.compiled import compiled
from hf_selection.text.index import Index, Ragged

_SHRINKAGE = 0.4  # of the covariance, toward a sphere
_MOST_COUNTS = 20_000_000  # tokens times classes
_NEGLIGIBLE = 1e-3


class Space[Fitted](Protocol):
    """The training items, ready to be fitted again and again."""

    def fit(self, memberships: np.ndarray) -> Fitted:
        """The classes, by how far each training item belongs to each."""

    def own_scores(self, classes: Fitted, memberships: np.ndarray) -> np.ndarray:
        """The log-likelihood of each training item in each class, without its own part in that class."""

    def scores(self, classes: Fitted, items: Items) -> np.ndarray:
        """The same for other items."""


def class_shares(memberships: np.ndarray) -> np.ndarray:
    """From how far each item belongs to each class. No share is quite zero."""
    return (np.ones(len(memberships), np.float32) @ memberships + _NEGLIGIBLE) / len(memberships)


@dataclass(frozen=True)
class Gaussians:
    """Gaussian classes with one covariance, in whitened space.

    Attributes:
        sharpening: What turns products with the means, under the covariance of all items, into those under the
            covariance within classes. It is a class by a class in size, so no round of fitting inverts a large matrix.
    """

    means: np.ndarray
    shares: np.ndarray
    sharpening: np.ndarray
    offsets: np.ndarray


class VectorSpace:
    """The training items' vectors, whitened once."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._centre = vectors.mean(0)
        centred = vectors - self._centre
        covariance = (centred.T @ centred).astype(np.float64) / len(vectors)
        identity = np.eye(len(covariance))
        sphere = (np.trace(covariance) / len(covariance) + 1e-12) * identity
        root = np.linalg.cholesky((1 - _SHRINKAGE) * covariance + _SHRINKAGE * sphere)
        self._whitening = np.linalg.inv(root).T.astype(np.float32)
        self._points = centred @ self._whitening
        self._squares = np.einsum("ij,ij->i", self._points, self._points)[:, None]
        self._leverage = np.minimum((1 - _SHRINKAGE) * self._squares / len(vectors), 0.9)

    def fit(self, memberships: np.ndarray) -> Gaussians:
        shares = class_shares(memberships)
        means = memberships.T @ self._points / (shares * len(memberships))[:, None]
        products = (means @ means.T).astype(np.float64)
        sharpening = np.linalg.inv(np.eye(len(means)) - (1 - _SHRINKAGE) * shares[:, None] * products)
        offsets = np.einsum("ij,ji->i", products, sharpening) / 2
        return Gaussians(means, shares, sharpening.astype(np.float32), offsets.astype(np.float32))

    def own_scores(self, classes: Gaussians, memberships: np.ndarray) -> np.ndarray:
        own_part = self._squares * (memberships - classes.shares) / (classes.shares * len(memberships))
        products = (self._points @ classes.means.T - own_part) / (1 - self._leverage)
        return products @ classes.sharpening - classes.offsets

    def scores(self, classes: Gaussians, items: Items) -> np.ndarray:
        directions = self._whitening @ (classes.means.T @ classes.sharpening)
        return items.vectors @ directions - (self._centre @ directions + classes.offsets)


@dataclass(frozen=True)
class TokenCounts:
    """How many items of each class hold each token, with what is added to each count."""

    counts: np.ndarray
    shares: np.ndarray


class TokenSpace:
    """Which tokens the training items hold, of those that at least two do.

    Args:
        is_tempered: Whether phrases count too, a token's classes are drawn toward the classes' shares, and a long text
            counts for less than the sum of its tokens. Without that, this is multinomial naive Bayes.
    """

    def __init__(self, items: Items, classes: int, *, is_tempered: bool) -> None:
        self._is_tempered = is_tempered
        tokens = self._tokens_of(items)
        occurrences = tokens.occurrences()
        holders = np.bincount(occurrences.ids[occurrences.counts > 0], minlength=len(occurrences.distinct))
        commonest = np.lexsort([occurrences.distinct, -holders])[: _MOST_COUNTS // classes]
        self._vocabulary = Index()
        self._vocabulary.add(occurrences.distinct[commonest[holders[commonest] > 1]])
        self._held = self._matrix(tokens)

    def fit(self, memberships: np.ndarray) -> TokenCounts:
        shares = class_shares(memberships)
        return TokenCounts(self._held.T @ memberships + self._smoothing(shares), shares)

    def own_scores(self, classes: TokenCounts, memberships: np.ndarray) -> np.ndarray:
        sums = self._held @ np.log(classes.counts)
        _leave_out(self._held.indices, self._held.indptr, classes.counts, memberships, sums)
        return self._finished(sums, classes, self._held, memberships)

    def scores(self, classes: TokenCounts, items: Items) -> np.ndarray:
        held = self._matrix(self._tokens_of(items))
        return self._finished(held @ np.log(classes.counts), classes, held, np.zeros(1, np.float32))

    def _tokens_of(self, items: Items) -> Ragged:
        tokens = items.phrases if self._is_tempered else items.tokens
        assert tokens is not None
        return tokens

    def _smoothing(self, shares: np.ndarray) -> np.ndarray:
        return 2 * len(shares) ** 0.5 * shares if self._is_tempered else np.full_like(shares, 0.5)

    def _finished(self, sums: np.ndarray, classes: TokenCounts, held: csr_array, own: np.ndarray) -> np.ndarray:
        lengths = np.diff(held.indptr).astype(np.float32)[:, None]
        if self._is_tempered:
            return (sums - lengths * np.log(classes.shares)) / np.sqrt(np.maximum(lengths, 1))
        totals = classes.counts.sum(0, dtype=np.float64).astype(np.float32)
        return sums - lengths * np.log(np.maximum(totals - lengths * own, 0.5))

    def _matrix(self, tokens: Ragged) -> csr_array:
        ids = self._vocabulary.find(tokens.values)
        counts = (ids >= 0) & (tokens.occurrences().counts > 0)
        offsets = np.append(0, np.cumsum(counts))[tokens.offsets]
        shape = len(offsets) - 1, len(self._vocabulary)
        return csr_array((np.ones(offsets[-1], np.float32), ids[counts], offsets), shape)


@compiled
def _leave_out(
    tokens: np.ndarray, offsets: np.ndarray, counts: np.ndarray, memberships: np.ndarray, sums: np.ndarray
) -> None:
    """Take each item's own part out of its sums of log counts. Few of its classes matter, so this is a loop."""
    for item in range(len(sums)):
        for one in range(sums.shape[1]):
            own = memberships[item, one]
            if own > _NEGLIGIBLE:
                for token in tokens[offsets[item] : offsets[item + 1]]:
                    sums[item, one] += np.log(max(1 - own / counts[token, one], 1e-6))
