"""Robust decompositions of whole matrices. A row is an observation, and NaN is a missing entry."""

from stream_outliers.solvers.entrywise import Decomposition, sparse_plus_low_rank
from stream_outliers.solvers.pursuit import Pursuit, default_lam, manipulator_pursuit, outlier_pursuit
from stream_outliers.solvers.rank import choose_rank, noise_level
from stream_outliers.solvers.sketch import sketch_matrix

__all__ = [
    "Decomposition",
    "Pursuit",
    "choose_rank",
    "default_lam",
    "manipulator_pursuit",
    "noise_level",
    "outlier_pursuit",
    "sketch_matrix",
    "sparse_plus_low_rank",
]
