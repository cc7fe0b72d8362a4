"""The subspace of which items are rated together, found from a sketch of the sparse profiles."""

import numpy as np

from stream_outliers.raters.profiles import Mask, Rows, Singles, lengths_of, with_values
from stream_outliers.solvers.sketch import sketch_matrix
from stream_outliers.solvers.spectral import right_singular

RANK = 20
_POWER_STEPS = 2
_HALF_KNOWN = 3  # an item with this many raters counts for half
_PROBES, _NEAR = 128, 0.8
_CLIQUE_SHARE, _CLIQUE_ENERGY = 0.15, 0.5  # at most this share of the users, with at least this of a direction's energy


def item_positions(rows: Rows, rng: np.random.Generator) -> Singles:
    """A vector for each item, such that items picked without taste add up to nothing, however popular they are."""
    _, loadings = _subspace(rows, rng)
    raters = np.bincount(rows.indices, minlength=rows.shape[1])
    positions: Singles = loadings / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-12)
    popularity = np.ceil(1.5 * np.log2(raters + 1)).astype(np.int64)
    alike = (popularity == np.arange(popularity.max() + 1)[:, None]).astype(np.float32)
    positions -= (alike @ positions / np.maximum(alike.sum(axis=1, keepdims=True), 1))[popularity]
    positions *= np.sqrt(raters / (raters + _HALF_KNOWN), dtype=np.float32)[:, None]
    return positions


def cliques(rows: Rows, rng: np.random.Generator) -> Mask:
    """The users who have a direction of the subspace nearly to themselves, as accounts with copied profiles do."""
    basis, _ = _subspace(rows, rng)
    # A group that owns a direction has a leverage of 1 in all, so probes drawn by leverage will meet it.
    leverage = np.einsum("ij,ij->i", basis, basis, dtype=np.float64) + 1e-30
    probes = np.unique(rng.choice(len(basis), _PROBES, p=leverage / leverage.sum()))
    reach = np.sqrt(leverage[probes], dtype=np.float32)
    along = basis @ (basis[probes].T / reach)
    near = (along > _NEAR * reach) & (along**2 > _NEAR**2 * leverage[:, None])
    sizes = near.sum(axis=0)
    owned = ((along**2 * near).sum(axis=0) > _CLIQUE_ENERGY) & (sizes > 2) & (sizes < _CLIQUE_SHARE * len(basis))
    return np.asarray(near[:, owned].any(axis=1))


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
