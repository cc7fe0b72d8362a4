"""Six injected attacks on MovieLens in time order: 1%, 5% and 10% of accounts, pushing and burying."""

import argparse
from itertools import product

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.raters.attacks import ATTACKS, inject
from benchmarks.raters.peers import peer_aucs
from benchmarks.raters.runs import load, run, show


def trial(ratings, attack, share, push, spread, seed):
    feed, attackers, target = inject(ratings, attack, share, push, spread, seed)
    result = run(feed)
    users, aim = result.users, (target, "push" if push else "bury")
    malicious = pd.Series(users.index.isin(attackers), users.index)
    aims = [[(each["item"], each["direction"]) for each in ring.details["targets"]] for ring in result.standing]
    return {
        "attack": attack,
        "share": f"{share:.0%}",
        "direction": aim[1],
        "timing": "spread" if spread else "burst",
        "final": roc_auc_score(malicious, users.final),
        "live": roc_auc_score(malicious, users.live),
        "named": float(any(aim in own for own in aims)),
        "named first": float(bool(aims) and aims[0][0] == aim),
        "recall": users.flagged[malicious].mean(),
        "genuine flagged": users.flagged[~malicious].mean(),
        "false rings": sum(not attackers.intersection(ring.details["accounts"]) for ring in result.opened),
        **peer_aucs(feed, malicious),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=1, help="runs of each of the 72 cases")
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--csv", help="write every run here")
    options = parser.parse_args()
    ratings = load(options.data, "movielens-small")
    cases = product(range(options.seeds), ATTACKS, (0.01, 0.05, 0.1), (True, False), (False, True))
    runs = pd.DataFrame(trial(ratings, *case[1:], seed) for seed, case in enumerate(cases, options.first_seed))
    if options.csv:
        runs.to_csv(options.csv)
    cells = runs.groupby(["timing", "attack", "share", "direction"], sort=False).mean()
    table = cells.groupby(["timing", "attack"], sort=False).mean()
    table[["worst final", "worst live"]] = cells.groupby(["timing", "attack"])[["final", "live"]].min()
    columns = [
        "final",
        "worst final",
        "live",
        "worst live",
        "named",
        "named first",
        "count",
        "mean",
        "popularity",
        "PCA",
    ]
    show(table[columns].sort_index(level=0, sort_remaining=False))
    show(
        cells.groupby("share", sort=False)[
            ["final", "live", "named", "recall", "genuine flagged", "false rings"]
        ].mean()
    )
    print("Cases under 0.95:")
    show(cells[(cells.final < 0.95) | (cells.live < 0.95)][["final", "live", "named"]])


if __name__ == "__main__":
    main()
