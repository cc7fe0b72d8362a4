"""Other detectors. Each scores a row before it learns it."""

import numpy as np
from river import anomaly, preprocessing
from scipy.signal import lfilter
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest

REFIT_EVERY = 512


def half_space_trees(rows):
    model, scores = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), []
    for row in rows.tolist():
        x = dict(enumerate(row))
        scores.append(model.score_one(x))
        model.learn_one(x)
    return np.array(scores)


def random_cut_forest(rows):
    from krcf import RandomCutForest

    forest = RandomCutForest({"dimensions": rows.shape[1], "shingle_size": 1, "num_trees": 30, "random_seed": 0})
    scores = []
    for row in rows.tolist():
        scores.append(forest.score(row))
        forest.update(row)
    return np.array(scores)


def kitnet(rows, training):
    """It learns for a set number of rows, and then only scores."""
    from pysad.models import KitNet

    model = KitNet(grace_feature_mapping=training // 10, grace_anomaly_detector=training * 9 // 10, random_state=0)
    return np.nan_to_num([model.fit_score_partial(row) for row in rows])


def isolation_forest(rows):
    def fit(past):
        forest = IsolationForest(n_estimators=50, random_state=0).fit(past)
        return lambda new: -forest.score_samples(new)

    return _refitted(rows, fit, 4096)


def pca_residual(rows):
    def fit(past):
        values, vectors = np.linalg.eigh(past.T @ past)
        minor = vectors[:, np.cumsum(values) <= 0.1 * values.sum()]
        return lambda new: np.square(new @ minor).sum(axis=1)

    return _refitted(rows, fit, 20_000)


def mahalanobis(rows):
    def fit(past):
        precision = LedoitWolf(assume_centered=True).fit(past).precision_
        return lambda new: np.vecdot(new @ precision, new)

    return _refitted(rows, fit, 20_000)


def smoothed(scores):
    """An exponential average of the log score."""
    logs = np.log(np.maximum(scores, 1e-12))
    return lfilter([0.3], [1, -0.7], logs, zi=0.7 * logs[:1])[0]


def _refitted(rows, fit, memory):
    """On standardised features."""
    scores, step = np.zeros(len(rows)), REFIT_EVERY // 2 if len(rows) < 10_000 else REFIT_EVERY
    for start in range(step, len(rows), step):
        past = rows[max(start - memory, 0) : start]
        mean, deviation = past.mean(axis=0), past.std(axis=0)
        deviation[deviation < 1e-12] = 1
        scores[start : start + step] = fit((past - mean) / deviation)((rows[start : start + step] - mean) / deviation)
    return scores


PEERS = {
    "river HalfSpaceTrees": half_space_trees,
    "Random Cut Forest": random_cut_forest,
    "KitNET": kitnet,
    "Isolation Forest": isolation_forest,
    "PCA residual": pca_residual,
    "Mahalanobis": mahalanobis,
}
