"""The subspace of which items are rated together, found from a sketch of the sparse profiles."""

import numpy as np

from stream_outliers.raters.profiles import Mask, Rows, Singles, lengths_of, with_values
from stream_outliers.solvers.sketch import sketch_matrix
from stream_outliers.solvers.spectral import right_singular

RANK = 20
_POWER_STEPS = 2
_HALF_KNOWN = 3  # an item with this many raters counts for half
_CLIQUE_SHARE, _CLIQUE_ENERGY = 0.15, 0.6


def item_positions(rows: Rows, rng: np.random.Generator) -> Singles:
    """A vector for each item, such that items picked without taste add up to nothing, however popular they are."""
    _, loadings = _subspace(rows, rng)
    raters = np.bincount(rows.indices, minlength=rows.shape[1])
    positions = loadings / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-12)
    popularity = np.ceil(1.5 * np.log2(raters + 1)).astype(np.int64)
    alike = (popularity == np.arange(popularity.max() + 1)[:, None]).astype(np.float32)
    positions -= (alike @ positions / np.maximum(alike.sum(axis=1, keepdims=True), 1))[popularity]
    positions *= np.sqrt(raters / (raters + _HALF_KNOWN), dtype=np.float32)[:, None]
    return positions


def cliques(rows: Rows, rng: np.random.Generator) -> Mask:
    """The users who have a direction of the subspace nearly to themselves, as accounts with copied profiles do."""
    basis, loadings = _subspace(rows, rng)
    coordinates = basis @ right_singular(loadings)[1]
    heavy = coordinates**2 * (_CLIQUE_SHARE * len(basis)) > _CLIQUE_ENERGY
    found = np.zeros(len(basis), bool)
    for side in (heavy & (coordinates > 0), heavy & (coordinates < 0)):
        owned = (coordinates**2 * side).sum(axis=0) > _CLIQUE_ENERGY
        strong = np.abs(coordinates) > np.abs(coordinates * side).max(axis=0, initial=0) / 3
        found |= (side & strong)[:, owned].any(axis=1)
    return found


def _subspace(rows: Rows, rng: np.random.Generator) -> tuple[Singles, Singles]:
    """An orthonormal basis with a row for each user, and each item's loadings on it.

    Entries are scaled down for long profiles and popular items, which would otherwise take every direction.
    """
    lengths, raters = lengths_of(rows), np.bincount(rows.indices, minlength=rows.shape[1])
    weights = np.repeat(lengths, lengths) * (raters + 1.0)[rows.indices]
    scaled = with_values(rows, (weights**-0.5).astype(np.float32))
    basis = sketch_matrix(max(len(lengths), 1), RANK, seed=rng, dtype=np.float32)[: len(lengths)]
    for _ in range(_POWER_STEPS):
        image = scaled @ (scaled.T @ basis)
        values, vectors = right_singular(image)
        basis = image @ (vectors * np.where(values > 1e-4 * values[0], 1 / (values + 1e-30), 0).astype(np.float32))
    return basis, scaled.T @ basis
