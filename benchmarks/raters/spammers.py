"""Amazon's labelled spammers, with no labels given, and with a fifth of the genuine users trusted.

Then the average attack on FilmTrust that is distributed with them.
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.raters.peers import peer_aucs
from benchmarks.raters.runs import load, run, show

ATTACKED = "filmtrust-average-attack"


def labels_of(data, name="amazon-spammers"):
    labels = pd.read_csv(Path(data) / "ratings" / f"{name}.labels.csv.gz", dtype={"user": str})
    return labels.set_index("user").label == 1


def trial(feed, labels, trusted):
    result = run(feed, trusted=trusted)
    users = result.users.drop(trusted)
    malicious = labels[users.index]
    ringed = [account for ring in result.standing for account in ring.details["accounts"]]
    return {
        "final": roc_auc_score(malicious, users.final),
        "highest": roc_auc_score(malicious, users[["live", "final"]].max(axis=1)),
        "live": roc_auc_score(malicious, users.live),
        "recall": users.flagged[malicious].mean(),
        "genuine flagged": users.flagged[~malicious].mean(),
        "rings": len(result.standing),
        "spammers among ring accounts": labels[ringed].mean(),
        **peer_aucs(feed, malicious),
    }


def main(data):
    feed, labels = load(data, "amazon-spammers"), labels_of(data)
    genuine = labels[~labels & labels.index.isin(feed.user)]
    draws = [trial(feed, labels, list(genuine.sample(frac=0.2, random_state=seed).index)) for seed in range(5)]
    rows = {"none": pd.Series(trial(feed, labels, [])), "a fifth, mean of 5 draws": pd.DataFrame(draws).mean()}
    rows["none, on FilmTrust"] = pd.Series(trial(load(data, ATTACKED), labels_of(data, ATTACKED), []))
    show(pd.DataFrame(rows).T.rename_axis("trusted"))


if __name__ == "__main__":
    main(*sys.argv[1:])
