"""Injected shilling attacks on a table of ratings (user, item, rating, time), as the literature defines them."""

import numpy as np
import pandas as pd

ATTACKS = ("random", "average", "bandwagon", "segment", "average over popular", "popularity-weighted")
SELECTED = 5  # the popular or similar items that bandwagon and segment profiles all rate highly
BURST = 0.02  # the share of the feed during which a burst's accounts arrive


def inject(ratings, attack, share, push, spread, seed):
    """The feed in time order with the attackers in it, their ids, and the target.

    Each attacker has the length of a real user drawn at random. The target is any item with 5 to 50 ratings whose
    mean is below the overall mean for a push, and above it for a burial.
    """
    rng = np.random.default_rng(seed)
    items = ratings.groupby("item").rating.agg(["size", "mean", "std"]).sort_values("size", ascending=False)
    scale, overall = np.unique(ratings.rating), ratings.rating.mean()
    target = rng.choice(items.index[items["size"].between(5, 50) & ((items["mean"] < overall) == push)])
    selected = []
    if attack == "bandwagon":
        selected = rng.choice(items.index[:20], SELECTED, replace=False)
    elif attack == "segment":
        audience = ratings[ratings.user.isin(ratings.user[ratings.item == target])].item.value_counts()
        selected = (audience / np.sqrt(items["size"])).drop(target).nlargest(SELECTED).index
    pool = items.drop([target, *selected])
    weights = pool["size"] / pool["size"].sum() if attack == "popularity-weighted" else None
    lengths, times = ratings.groupby("user").size().to_numpy(), np.sort(ratings.time)
    start, profiles = rng.uniform(0.5, 0.9), []
    for number in range(round(share * len(lengths))):
        count = max(int(rng.choice(lengths)) - len(selected) - 1, 0)
        among = max(len(pool) // 10, count) if attack == "average over popular" else len(pool)
        fillers = pool.iloc[rng.choice(among, count, replace=False, p=weights)]
        if attack in ("random", "bandwagon"):
            values = rng.normal(overall, ratings.rating.std(), count)
        elif attack == "segment":
            values = np.full(count, scale[0] if push else scale[-1])
        else:
            values = rng.normal(fillers["mean"], fillers["std"].fillna(items["std"].mean()))
        aimed = scale[-1] if push else scale[0]
        values = [*values, *[aimed if attack == "segment" else scale[-1]] * len(selected), aimed]
        arrival = np.quantile(times, rng.random() if spread else start + BURST * rng.random())
        profile = {
            "user": f"injected-{number}",
            "item": [*fillers.index, *selected, target],
            "rating": scale[np.abs(np.subtract.outer(values, scale)).argmin(axis=1)],
            "time": np.round(arrival + rng.uniform(0, 3600, len(values))),
        }
        profiles.append(pd.DataFrame(profile))
    feed = pd.concat([ratings, *profiles]).sort_values("time", kind="stable")
    return feed, {profile.user[0] for profile in profiles}, target
