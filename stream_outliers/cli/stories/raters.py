"""A generated site of film ratings, with injected rings of accounts."""

from collections.abc import Iterator
from itertools import count

import msgspec
import numpy as np

from stream_outliers.cli.stories.story import Step, Story, incident_at

_ITEMS, _TASTES, _RING_ACCOUNTS_A_STEP = 600, 4, 3
_RINGS = {
    f"30 accounts {'push' if stars == 5 else 'bury'} film-{item}": (item, stars)
    for item, stars in [(311, 5), (204, 1), (457, 5), (158, 1), (529, 5), (276, 1)]
}


def story() -> Story:
    caption = "Generated data: film ratings, with an injected ring of accounts every two minutes."
    return Story(caption, _steps, connector="ratings", settings={"ratings.review_ratings": 400})


def _steps(start: float) -> Iterator[Step]:
    random, users = np.random.default_rng(0), count()
    quality, genres = random.normal(3.4, 0.4, _ITEMS), random.normal(size=(_ITEMS, _TASTES))
    fame = -np.log(np.arange(_ITEMS) + 10)
    for second in count():
        profiles = []
        for _ in range(2):
            liking = genres @ random.normal(0, 0.4, _TASTES)
            seen = np.argsort(-(fame + liking + random.gumbel(size=_ITEMS)))[: random.integers(10, 50)]
            profiles.append((seen, quality[seen] + liking[seen] / 2 + random.normal(0, 0.6, len(seen))))
        ring = incident_at(second, [*_RINGS])
        for target, stars in [_RINGS[ring]] * _RING_ACCOUNTS_A_STEP if ring else []:
            # To blend in, each also gives other films their usual ratings.
            cover = np.setdiff1d(random.choice(_ITEMS, 25), target)
            profiles.append((np.append(cover, target), np.append(random.normal(quality[cover], 0.6), stars)))
        values = [
            msgspec.json.encode({"user": f"user-{user}", "item": f"film-{item}", "rating": x, "time": start + second})
            for (items, ratings), user in zip(profiles, users, strict=False)
            for item, x in zip(items.tolist(), ratings.round().clip(1, 5).tolist(), strict=True)
        ]
        yield Step(values, ring)
