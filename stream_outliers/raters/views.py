"""Five measures of a profile, each taken against the other users.

Users are dealt into folds, and a profile is measured with tables built from the other folds, so nobody vouches for
themselves and a profile that was in the fit measures the same as one that was not.
"""

import msgspec
import numpy as np
from scipy import sparse

from stream_outliers.features.records import Floats, Ints
from stream_outliers.raters.profiles import Mask, Rows, Singles, lengths_of, row_sums, with_values
from stream_outliers.raters.taste import RANK, item_positions

VIEWS = ("coherence", "popularity", "deviation", "zealous_company", "trusted_company")
FOLDS = 4
_STRAY_VALUES = 0.001  # the share of ratings at each end that cannot stretch the scale
_MEAN_PRIOR, _USER_PRIOR, _COMPANY_PRIOR = 3, 2, 10  # in ratings: how far thin evidence is drawn to the average


class Scale(msgspec.Struct, frozen=True):
    lowest: float = 0.0
    highest: float = 0.0

    @classmethod
    def of(cls, values: Singles) -> "Scale":
        given = values[~np.isnan(values)]
        ends = np.quantile(given, [_STRAY_VALUES, 1 - _STRAY_VALUES], method="nearest") if len(given) else (0, 0)
        return cls(float(ends[0]), float(ends[1]))

    @property
    def graded(self) -> bool:
        return self.highest > self.lowest

    def place(self, values: Singles) -> Singles:
        """From -1 for the lowest rating to 1 for the highest, or for a like."""
        if not self.graded:
            return np.ones_like(values)
        places: Singles = (values - (self.lowest + self.highest) / 2) * (2 / (self.highest - self.lowest))
        return np.fmax(np.fmin(places, 1), -1)


class Views(msgspec.Struct):
    scale: Scale
    overall: float  # the mean place of a rating
    means: np.ndarray  # (fold, item); the last item stands for all that came later
    # (fold, item, column): the item's position, its squared length, its popularity, its raters' zeal and their trust
    table: np.ndarray

    @classmethod
    def fit(cls, rows: Rows, folds: Ints, sample: Ints, honest: Mask, trusted: Mask, seed: list[int]) -> "Views":
        """The subspace comes from the honest users of the sample, and the rest from everybody."""
        scale, rng, items = Scale.of(rows[sample].data), np.random.default_rng(seed), rows.shape[1]
        places, lengths = scale.place(rows.data), lengths_of(rows)
        overall = float(places.mean(dtype=np.float64))
        zeal = np.abs((row_sums(rows, places) + _USER_PRIOR * overall) / (lengths + _USER_PRIOR))
        traits = [np.ones(len(zeal)), honest, *(each - np.average(each, weights=lengths) for each in (zeal, trusted))]
        by_item = with_values(rows).T
        raters, honest_raters, zeals, trusts = (_of_other_folds(by_item, folds, trait) for trait in traits)
        sums = _of_other_folds(with_values(rows, places).T, folds, honest)
        means = np.full((FOLDS, items + 1), overall, np.float32)
        means[:, :-1] = (sums + _MEAN_PRIOR * overall) / (honest_raters + _MEAN_PRIOR)
        table = np.zeros((FOLDS, items + 1, RANK + 4), np.float32)
        for fold, own in enumerate(table[:, :-1]):
            own[:, :RANK] = positions = item_positions(rows[sample[honest[sample] & (folds[sample] != fold)]], rng)
            own[:, RANK] = np.einsum("ij,ij->i", positions, positions)
        popularity = np.log1p(raters)
        table[:, :-1, RANK + 1] = popularity - popularity.mean(axis=1, keepdims=True)
        table[:, :-1, RANK + 2] = zeals / (raters + _COMPANY_PRIOR)
        table[:, :-1, RANK + 3] = trusts / (raters + _COMPANY_PRIOR)
        return cls(scale, overall, means, table)

    def measure(self, rows: Rows, folds: Ints) -> Floats:
        """A row for each profile and a column for each of VIEWS, then one for its bias against the items' means."""
        lengths, width = lengths_of(rows), self.means.shape[1]
        cells = np.minimum(rows.indices, width - 1) + np.repeat(folds.astype(np.int64) * width, lengths)
        picked = sparse.csr_array((np.ones(len(cells), np.float32), cells, rows.indptr), (len(lengths), FOLDS * width))
        sums = (picked @ self.table.reshape(FOLDS * width, -1)).astype(np.float64)
        # The profile's energy within the subspace, over what it would be if its items were unrelated.
        coherence = np.log(((sums[:, :RANK] ** 2).sum(axis=1) + 0.1) / (sums[:, RANK] + 0.1))
        residuals, counts = self.scale.place(rows.data) - self.means.ravel()[cells], np.maximum(lengths, 1)
        bias, deviation = row_sums(rows, residuals) / counts, np.sqrt(row_sums(rows, residuals**2) / counts)
        popularity, zeal, trust = sums[:, RANK + 1 :].T / counts
        return np.column_stack([coherence, popularity, deviation, zeal, trust, bias])

    def keep(self, items: Ints) -> None:
        kept = [*items[items < self.means.shape[1] - 1], -1]
        self.means, self.table = self.means.take(kept, axis=1), self.table.take(kept, axis=1)


def _of_other_folds(by_item: sparse.csc_array, folds: Ints, trait: np.ndarray) -> Singles:
    """For each fold and item, the sum of the trait over the item's raters in the other folds."""
    each = by_item @ ((folds[:, None] == np.arange(FOLDS)) * trait[:, None]).astype(np.float32)
    others: Singles = each.sum(axis=1) - each.T
    return others
