"""With no attack: the share of users ever flagged over the target, in all and by the length of their profile.

Then false rings, over many orders of the same ratings.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.raters.runs import load, run, show
from benchmarks.raters.spammers import labels_of
from stream_outliers.raters import synthetic

LENGTHS = {"1-4": 4, "5-19": 19, "20-99": 99, "100-499": 499, "500+": np.inf}


def skewed(users=30_000, seed=0):
    """Synthetic, with lengths from 1 to thousands; each user's ratings come within a twentieth of the feed."""
    rng = np.random.default_rng(seed)
    lengths = np.ceil(rng.lognormal(2.2, 1.5, users)).clip(max=4000).astype(int)
    user, item, rating = synthetic.genuine(lengths, 20_000, rng)
    order = np.argsort(rng.random(users)[user] + 0.05 * rng.random(len(user)))
    return pd.DataFrame({"user": user.astype(str), "item": item.astype(str), "rating": rating}).iloc[order]


def shuffled(feed, seeds=range(100, 120)):
    results = [run(feed.sample(frac=1, random_state=seed)) for seed in seeds]
    return {
        "shuffles": str(len(results)),
        "with a ring": str(sum(bool(result.opened) for result in results)),
        "flagged": f"{np.mean([result.users.flagged.mean() for result in results]):.3%}",
    }


def main(data):
    movies, films = load(data, "movielens-small"), load(data, "filmtrust")
    reviews = load(data, "amazon-spammers")
    feeds = {
        "MovieLens": (movies, (0.001, 0.01, 0.05)),
        "MovieLens as likes": (movies.assign(rating=np.nan), (0.01, 0.05)),
        "FilmTrust": (films, (0.001, 0.01, 0.05)),
        "FilmTrust, shuffled": (films.sample(frac=1, random_state=0), (0.01, 0.05)),
        "Amazon less its spammers": (reviews[~reviews.user.map(labels_of(data))], (0.001, 0.01)),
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
    feeds = {"FilmTrust": films, "FilmTrust as likes": films.assign(rating=np.nan), "MovieLens": movies}
    show(pd.DataFrame({name: shuffled(feed) for name, feed in feeds.items()}).T.rename_axis("feed"))


if __name__ == "__main__":
    main(*sys.argv[1:])
