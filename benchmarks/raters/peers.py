"""Simple detectors of malicious raters. Each sees the whole table at once."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import svds
from sklearn.metrics import roc_auc_score


def pca_variable_selection(feed, components=3):
    """Mehta, Hofmann and Fankhauser's method: users are the variables, and those with the least loadings are suspect.

    Each user's ratings become z-scores, and an unrated item counts as 0.
    """
    (users, names), (items, _) = pd.factorize(feed.user), pd.factorize(feed.item)
    own = feed.groupby("user").rating
    scores = ((feed.rating - own.transform("mean")) / own.transform("std")).fillna(0).to_numpy()
    loadings = svds(sparse.csr_array((scores, (users, items))), components, random_state=0)[0]
    return pd.Series(-np.abs(loadings).sum(axis=1), names)


def peer_aucs(feed, malicious):
    """`malicious` is true or false by user. A peer is given whichever sign of its score does better."""
    by_user = feed.assign(popularity=np.log(feed.groupby("item").user.transform("size"))).groupby("user")
    scores = {
        "count": by_user.size(),
        "mean": by_user.rating.mean(),
        "popularity": by_user.popularity.mean(),
        "PCA": pca_variable_selection(feed),
    }
    aucs = {name: roc_auc_score(malicious, score[malicious.index]) for name, score in scores.items()}
    return {name: max(auc, 1 - auc) for name, auc in aucs.items()}
