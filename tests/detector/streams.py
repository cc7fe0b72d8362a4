"""Seeded streams with a known structure."""

import numpy as np
from scipy.signal import lfilter


class Stream:
    """Rows near a subspace. `memory` is the correlation of a row's factors with those of the row before."""

    def __init__(self, seed=0, width=30, rank=4, noise=0.1, freedom=None, memory=0.0):
        self.rng = np.random.default_rng(seed)
        self.basis = self.rng.normal(size=(rank, width))
        self.noise, self.freedom, self.memory = noise, freedom, memory

    def rows(self, count):
        rank, width = self.basis.shape
        factors = self._draw(count + 500, rank)
        factors = lfilter([np.sqrt(1 - self.memory**2)], [1, -self.memory], factors, axis=0)[500:]
        return factors @ self.basis + self.noise * self._draw(count, width)

    def direction(self):
        """A unit vector outside the subspace."""
        vector = self.rng.normal(size=self.basis.shape[1])
        vector -= np.linalg.lstsq(self.basis.T, vector)[0] @ self.basis
        return vector / np.linalg.norm(vector)

    def far(self, times=5):
        """A distance so many times that of the farthest normal row in a thousand."""
        return times * self.noise * (np.sqrt(self.basis.shape[1]) + 2.3)

    def _draw(self, *shape):
        return self.rng.normal(size=shape) if self.freedom is None else self.rng.standard_t(self.freedom, shape)


def episodes(verdicts, rate=1e-3):
    from stream_outliers.pipeline.episodes import Episodes
    from stream_outliers.pipeline.settings import EpisodeSettings

    return Episodes(EpisodeSettings(), rate).update(verdicts)


def noticed(verdicts, kind):
    return [notice.index for notice in verdicts.notices if notice.kind == kind]
