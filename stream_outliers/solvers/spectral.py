"""The proximal step of the nuclear norm, without a full singular value decomposition."""

import numpy as np

from stream_outliers.solvers.inputs import Floats

SPARE_DIRECTIONS = 8


def right_singular(matrix: Floats) -> tuple[Floats, Floats]:
    """Singular values, falling, and right singular vectors as columns, from the Gram matrix of the columns.

    Squaring halves the digits, so it is done in float64, and values under 1e-8 of the largest are only rounding.
    """
    wide = matrix.astype(np.float64, copy=False)
    squares, vectors = np.linalg.eigh(wide.T @ wide)
    return np.sqrt(np.maximum(squares[::-1], 0)), vectors[:, ::-1].astype(matrix.dtype)


class SingularValueShrinker:
    """Lowers every singular value of a slowly changing matrix by a threshold.

    While few values pass it, one step of subspace iteration from the last call's vectors stands in for the
    decomposition. That can overlook a direction, so a solver may stop only on a call made with `exact=True`.
    """

    def __init__(self) -> None:
        self._tracked: Floats | None = None
        self.was_exact = False

    def __call__(self, matrix: Floats, threshold: float, exact: bool = False) -> Floats:
        is_wide = matrix.shape[0] < matrix.shape[1]
        tall = matrix.T if is_wide else matrix
        values, vectors, image = self._leading(tall, threshold, exact)
        rank = int(np.count_nonzero(values > threshold))
        self._tracked = image[:, : _width(rank, tall)] if _width(rank, tall) > rank else None
        shrunk = vectors[:, :rank] * (1 - threshold / values[:rank]).astype(matrix.dtype)
        return shrunk @ image[:, :rank].T if is_wide else image[:, :rank] @ shrunk.T

    def _leading(self, tall: Floats, threshold: float, exact: bool) -> tuple[Floats, Floats, Floats]:
        """Leading values, their right vectors, and the matrix times the first of those."""
        if self._tracked is not None and not exact:
            span = np.linalg.qr(tall.T @ self._tracked)[0]
            image = tall @ span
            values, turn = right_singular(image)
            if values[-2] <= threshold:
                self.was_exact = False
                return values, span @ turn, image @ turn
        self.was_exact = True
        values, vectors = right_singular(tall)
        return values, vectors, tall @ vectors[:, : _width(int(np.count_nonzero(values > threshold)), tall)]


def _width(rank: int, tall: Floats) -> int:
    """How many directions to follow: some to spare, unless that would cost as much as a full decomposition."""
    spare = SPARE_DIRECTIONS + rank // 8
    return rank + spare if 3 * (rank + spare) <= tall.shape[1] else rank
