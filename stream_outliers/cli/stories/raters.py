"""A generated site of film ratings, with injected rings of accounts."""

from collections.abc import Iterator
from itertools import count

import msgspec
import numpy as np

from stream_outliers.cli.stories.story import Step, Story, incident_at
from stream_outliers.raters.synthetic import genuine

_ITEMS, _USERS_A_STEP, _RING_ACCOUNTS_A_STEP, _COVER = 1200, 2, 3, 40
_RINGS = {
    f"30 accounts {'push' if stars == 5 else 'bury'} film-{item}": (item, stars)
    for item, stars in [(311, 5), (204, 1), (457, 5), (158, 1), (529, 5), (276, 1)]
}


def story() -> Story:
    caption = "Generated data: film ratings, with an injected ring of accounts every two minutes."
    return Story(caption, _steps, connector="ratings", settings={"ratings.review_ratings": 800})


def _steps(start: float) -> Iterator[Step]:
    random, numbers = np.random.default_rng(0), count()
    for second in count():
        lengths = random.integers(10, 50, _USERS_A_STEP)
        profiles = [genuine(length[None], _ITEMS, random)[1:] for length in lengths]
        ring = incident_at(second, [*_RINGS])
        for target, stars in [_RINGS[ring]] * _RING_ACCOUNTS_A_STEP if ring else []:
            # To blend in, each account copies one rating from each of many genuine users.
            _, cover, usual = genuine(np.ones(_COVER, np.int64), _ITEMS, random)
            profiles.append((np.append(cover, target), np.append(usual, stars)))
        values = [
            msgspec.json.encode({"user": f"user-{user}", "item": f"film-{item}", "rating": x, "time": start + second})
            for (items, ratings), user in zip(profiles, numbers, strict=False)
            for item, x in zip(items.tolist(), ratings.tolist(), strict=True)
        ]
        yield Step(values, ring)
