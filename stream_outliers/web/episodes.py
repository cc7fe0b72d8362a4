"""The episodes that a process shows, and which of them should be paging."""

from collections.abc import Callable
from dataclasses import dataclass

from stream_outliers.formats.events import Culprit, EpisodeEvent
from stream_outliers.pipeline.output import ModelStatus
from stream_outliers.web.settings import WebSettings

# A slow stream is not late or silent until it has missed this many of its own steps.
GRACE_STEPS = 3
OTHERS = "(others)"

_KEPT_CLOSED = 30
_ENDED_SECONDS = 180.0  # an end that no scrape sees leaves the alert firing for the rule's whole look-back
_NAMED_FEATURES = 3
_NAME_LENGTH = 120

Labels = tuple[str, str, str, bool]  # log, key, features, historical


@dataclass
class Sighting:
    log: str
    event: EpisodeEvent
    # From the opening event, which is saved with the state: the next worker gives the same series.
    features: str
    noticed: float
    closed: float | None = None
    historical: bool = True  # until the stream is seen to be near the present while it is open


class EpisodeBoard:
    def __init__(self, settings: WebSettings) -> None:
        self.sightings: dict[str, Sighting] = {}
        self._settings = settings

    def see(self, log: str, event: EpisodeEvent, now: float) -> None:
        if event.episode not in self.sightings:
            self.sightings[event.episode] = Sighting(log, event, _culprits(event.features), now)
        if event.state == "closed":
            sighting = self.sightings[event.episode]
            sighting.event, sighting.closed = event, now

    def review(self, find: Callable[[str, str], ModelStatus | None], now: float) -> None:
        """`find` gives the model of a log and key."""
        for sighting in self.sightings.values():
            if sighting.historical:
                sighting.historical = self._is_old(sighting, find(sighting.log, sighting.event.key), now)
        closed = [name for name, sighting in self.sightings.items() if sighting.closed is not None]
        for name in closed[:-_KEPT_CLOSED]:
            if self.sightings[name].historical or self._activity(self.sightings[name], now) is None:
                del self.sightings[name]

    def forget(self, log: str) -> None:
        """Its open episodes now belong to another worker. The closed ones are known only here."""
        self.sightings = {
            name: each for name, each in self.sightings.items() if each.log != log or each.closed is not None
        }

    def series(self, now: float) -> dict[Labels, bool]:
        found: dict[Labels, bool] = {}
        shown = [
            (each, active) for each in self.sightings.values() if (active := self._activity(each, now)) is not None
        ]
        # The oldest keep their labels, so that a new episode does not take the series of one that is paging.
        for sighting, active in sorted(shown, key=lambda pair: (pair[0].historical, not pair[1])):
            labels = sighting.log, sighting.event.key, sighting.features, sighting.historical
            if labels not in found and len(found) >= self._settings.labelled_episodes:
                labels = "", OTHERS, "see the alerts topic", sighting.historical
            found[labels] = found.get(labels, False) or active
        return found

    def _activity(self, sighting: Sighting, now: float) -> bool | None:
        """True while it is open or held, False for a while so that a scrape sees it end, then None."""
        if sighting.closed is None:
            return True
        hold = self._settings.episode_hold_seconds
        over = max(sighting.closed, sighting.noticed + hold)
        return now < over if now < over + max(hold, _ENDED_SECONDS) else None

    def _is_old(self, sighting: Sighting, model: ModelStatus | None, now: float) -> bool:
        if sighting.event.end is None:
            return False
        reached = sighting.event.end.timestamp()
        if sighting.closed is None and model and model.last_time is not None:
            reached = max(reached, model.last_time)
        return now - reached > self._settings.historical_seconds + GRACE_STEPS * (model.step if model else 0)


def at_fault(features: list[Culprit]) -> list[Culprit]:
    """Every feature deviates a little; these are the ones worth naming."""
    return [part for part in features if part.share >= features[0].share / 10]


def _culprits(features: list[Culprit]) -> str:
    def way(part: Culprit) -> str:
        if part.observed is None or part.expected is None:
            return ""
        return " high" if part.observed > part.expected else " low"

    return ", ".join(part.feature[:_NAME_LENGTH] + way(part) for part in at_fault(features)[:_NAMED_FEATURES])
