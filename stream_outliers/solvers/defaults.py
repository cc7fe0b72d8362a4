"""The programs' parameters. The papers set them from the truth; here they come from the shape, or from a rough fit."""

import math

import numpy as np

from stream_outliers.solvers.completion import coordinates
from stream_outliers.solvers.inputs import Floats, Mask
from stream_outliers.solvers.penalties import row_norms
from stream_outliers.solvers.spectral import right_singular
from stream_outliers.solvers.subspace import Subspace, live_rows, middle, robust_subspace, rounding_of

DEVIATION_PER_MEDIAN = 1.4826


def default_lam(shape: tuple[int, ...]) -> float:
    """The largest lam, less a tenth, that keeps a quarter of the rows out when they point in scattered directions."""
    rows, columns = shape
    return 0.9 / (1 + math.sqrt(rows / (4 * columns)))


def noise_edge(shape: tuple[int, ...], observed_share: float) -> float:
    """The spectral norm of a table of unit noise."""
    return math.sqrt(observed_share) * (math.sqrt(shape[0]) + math.sqrt(shape[1]))


def fitted_lam(lam: float, table: Floats, subspace: Subspace, outliers: Mask) -> float:
    """Moves lam into the range where the conditions for optimality hold at this split of the rows.

    Below the root of an inlier's leverage, part of that row is called outlying. Above one over the spectral norm of
    the outliers' directions, the low-rank part takes in what they share, and that is the worse fault.
    """
    left, whitened, freedom = subspace.split(table)
    needs = row_norms(whitened[~outliers & (freedom >= 1)])
    lam = max(lam, min(1.1 * float(needs.max(initial=0)), 0.95))
    if not outliers.any():
        return lam
    directions = left[outliers] / row_norms(left[outliers])[:, None]
    highest = 0.9 / float(right_singular(directions)[0][0])
    # Under the typical inlier's need, the low-rank part would collapse: no lam keeps such a cluster out.
    return min(lam, highest) if highest > 1.5 * middle(needs) else lam


def fitted_noise_bound(shape: tuple[int, ...], share: float, lam: float, subspace: Subspace, outliers: Mask) -> float:
    """The bound at which singular values are lowered by a little more than noise can reach.

    The noise's own norm is too little, as the solution spends some on each outlier and on each direction it shrinks.
    """
    shrinkage = 1.2 * noise_edge(shape, share)
    inlying_entries = share * np.count_nonzero(~outliers) * shape[1]
    spent = shrinkage**2 * (np.count_nonzero(outliers) * lam**2 + subspace.basis.shape[1] / share)
    return subspace.noise * math.sqrt(inlying_entries + spent)


def noise_among_corruption(table: Floats, sparse: Floats) -> float:
    """One entry's noise: hides the entries that a rough `sparse` part calls corrupt, fits the rest, and looks again."""
    sizes, seen = np.abs(sparse), ~np.isnan(table)
    noise = 0.0
    for _ in range(3):
        trusted = seen & (sizes <= 4 * DEVIATION_PER_MEDIAN * max(middle(sizes[seen]), noise))
        cleaned = np.where(trusted, table, np.nan).astype(float)
        subspace = robust_subspace(cleaned, live_rows(cleaned), rounding_of(table))
        noise = subspace.noise
        if not noise:
            break
        found = coordinates(np.nan_to_num(cleaned), trusted.astype(float), subspace.basis, subspace.ridge)
        sizes = np.abs(table - found @ subspace.basis.T)
    return noise
