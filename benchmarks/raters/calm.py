"""With no attack: the share of users ever flagged over the target, in all and by the length of their profile."""

import sys

import numpy as np
import pandas as pd

from benchmarks.raters.runs import load, run, show
from stream_outliers.raters import synthetic

LENGTHS = {"1-4": 4, "5-19": 19, "20-99": 99, "100-499": 499, "500+": np.inf}


def skewed(users=30_000, seed=0):
    """Synthetic, with lengths from 1 to thousands; each user's ratings come within a twentieth of the feed."""
    rng = np.random.default_rng(seed)
    lengths = np.ceil(rng.lognormal(2.2, 1.5, users)).clip(max=4000).astype(int)
    user, item, rating = synthetic.genuine(lengths, 20_000, rng)
    order = np.argsort(rng.random(users)[user] + 0.05 * rng.random(len(user)))
    return pd.DataFrame({"user": user.astype(str), "item": item.astype(str), "rating": rating}).iloc[order]


def main(data):
    movies, films = load(data, "movielens-small"), load(data, "filmtrust")
    feeds = {
        "MovieLens": (movies, (0.001, 0.01, 0.05)),
        "MovieLens as likes": (movies.assign(rating=np.nan), (0.01, 0.05)),
        "FilmTrust": (films, (0.001, 0.01, 0.05)),
        "FilmTrust, shuffled": (films.sample(frac=1, random_state=0), (0.01, 0.05)),
        "FilmTrust, shuffle 2": (films.sample(frac=1, random_state=1), (0.001,)),
        "FilmTrust, shuffle 3": (films.sample(frac=1, random_state=2), (0.001,)),
        "synthetic": (skewed(), (0.001, 0.01)),
    }
    rows = []
    for name, (feed, rates) in feeds.items():
        for rate in rates:
            result = run(feed, rate)
            flagged = result.users.flagged
            classes = flagged.groupby(pd.cut(result.users.ratings, [0, *LENGTHS.values()], labels=list(LENGTHS)))
            row = {"feed": name, "target": f"{rate:g}", "over target": f"{flagged.mean() / rate:.1f}"}
            counts = {length: f"{own.sum()}/{len(own)}" for length, own in [("all", flagged), *classes] if len(own)}
            rows.append(row | dict.fromkeys(["all", *LENGTHS], "") | counts | {"rings": len(result.opened)})
    show(pd.DataFrame(rows).set_index("feed"))


if __name__ == "__main__":
    main(*sys.argv[1:])
