"""Robust decompositions of whole matrices. A row is an observation, and NaN is a missing entry."""

from stream_outliers.solvers.defaults import default_lam
from stream_outliers.solvers.entrywise import Decomposition, identifiability, sparse_plus_low_rank
from stream_outliers.solvers.pursuit import Pursuit, manipulator_pursuit, outlier_pursuit
from stream_outliers.solvers.racos import Detection, racos_i, racos_n
from stream_outliers.solvers.rank import choose_rank, noise_level
from stream_outliers.solvers.sketch import sketch_matrix

__all__ = [
    "Decomposition",
    "Detection",
    "Pursuit",
    "choose_rank",
    "default_lam",
    "identifiability",
    "manipulator_pursuit",
    "noise_level",
    "outlier_pursuit",
    "racos_i",
    "racos_n",
    "sketch_matrix",
    "sparse_plus_low_rank",
]
