"""A made-up ratings feed with an injected ring, for demos and tests."""

import numpy as np
import pyarrow as pa

from stream_outliers.features.records import Ints

TARGET = "film-250"
_START, _SECONDS_APART, _TASTES, _OWN_TASTE = 1.79e9, 10, 8, 0.8


def genuine(lengths: Ints, items: int, rng: np.random.Generator) -> tuple[Ints, Ints, np.ndarray]:
    """Users, items and stars from 1 to 5. Low items are popular, and a user mostly picks those of one taste."""
    users = np.repeat(np.arange(len(lengths)), lengths)
    picked = _by_popularity(len(users), items, rng)
    own = picked - picked % _TASTES + rng.integers(_TASTES, size=len(lengths))[users]
    picked = np.where(rng.random(len(users)) < _OWN_TASTE, np.minimum(own, items - 1), picked)
    stars = _quality(picked) + rng.normal(0, 0.4, len(lengths))[users] + rng.normal(0, 0.8, len(users))
    return users, picked, np.clip(np.round(stars), 1, 5)


def feed(users: int = 600, items: int = 1200, ring: int = 20, push: bool = True, seed: int = 0) -> pa.Table:
    """Columns user, item, rating and time. Three quarters in, accounts named `ring-N` aim at TARGET.

    They cover it with ratings of items picked by popularity, each near the item's mean.
    """
    rng = np.random.default_rng(seed)
    lengths = np.ceil(rng.lognormal(3.2, 0.8, users)).astype(np.int64)
    raters, picked, stars = genuine(lengths, items, rng)
    moments = rng.random(users)[raters] + rng.uniform(0, 0.02, len(raters))
    members = np.repeat(np.arange(ring), rng.integers(20, 60, ring))
    cover = _by_popularity(len(members), items, rng)
    cover_stars = np.clip(np.round(_quality(cover) + rng.normal(0, 0.8, len(cover))), 1, 5)
    arrivals = rng.uniform(0.7, 0.8, ring)
    moments = np.concatenate([moments, arrivals[members] + rng.uniform(0, 0.002, len(members)), arrivals + 0.002])
    columns = {
        "user": [*(f"user-{n}" for n in raters), *(f"ring-{n}" for n in (*members, *range(ring)))],
        "item": [*(f"film-{n}" for n in (*picked, *cover)), *[TARGET] * ring],
        "rating": np.concatenate([stars, cover_stars, np.full(ring, 5 if push else 1)]),
    }
    table = pa.table(columns).take(np.argsort(moments))
    return table.append_column("time", pa.array(_START + _SECONDS_APART * np.arange(len(table))).cast(pa.int64()))


def _by_popularity(count: int, items: int, rng: np.random.Generator) -> Ints:
    return (items * rng.random(count) ** 2).astype(np.int64)


def _quality(items: Ints) -> np.ndarray:
    means: np.ndarray = 3.4 + 0.7 * np.sin(items * 2.4)
    return means
