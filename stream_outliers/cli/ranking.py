"""The table of rings and accounts with which a scan of ratings ends."""

from collections.abc import Iterator
from typing import Any, cast

from stream_outliers.formats.events import EpisodeEvent, Event, VectorEvent
from stream_outliers.web.render import number

_RINGS, _TARGETS, _ACCOUNTS = 20, 3, 25


class Ranking:
    def __init__(self) -> None:
        self._worst: dict[str, VectorEvent] = {}
        self._rings: dict[str, EpisodeEvent] = {}

    def add(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, VectorEvent) and event.outlier:
                self._worst[event.key] = max(event, self._worst.get(event.key, event), key=_score)
            elif isinstance(event, EpisodeEvent) and event.reason in (None, "end_of_input"):
                self._rings[event.episode] = event
            elif isinstance(event, EpisodeEvent):
                self._rings.pop(event.episode, None)

    def lines(self) -> Iterator[str]:
        """The rings that stand at the end, then the flagged accounts by their highest score."""
        rings = sorted(self._rings.values(), key=lambda ring: -ring.peak)
        homes: dict[str, str] = {}
        yield f"{'ring':>4}  {'strength':>8}  {'accounts':>8}  targets" if rings else "no ring"
        for place, ring in enumerate(rings, 1):
            details = cast(dict[str, Any], ring.details)
            homes |= dict.fromkeys(details["accounts"], str(place))
            if place <= _RINGS:
                targets = [*map(_target, details["targets"][:_TARGETS]), *_more(len(details["targets"]), _TARGETS)]
                yield f"{place:>4}  {number(ring.peak):>8}  {ring.count:>8,}  {'; '.join(targets)}"
        yield from _more(len(rings), _RINGS)
        accounts = sorted(self._worst.values(), key=_score, reverse=True)
        yield f"{'rank':>4}  {'score':>8}  {'ring':>8}  {'account':<24}  reason" if accounts else "no account flagged"
        for place, event in enumerate(accounts[:_ACCOUNTS], 1):
            home, reason = homes.get(event.key, "-"), event.features[0].feature
            yield f"{place:>4}  {number(event.score):>8}  {home:>8}  {event.key:<24}  {reason}"
        yield from _more(len(accounts), _ACCOUNTS)


def _score(event: VectorEvent) -> float:
    return event.score or 0.0


def _more(count: int, shown: int) -> list[str]:
    return [f"and {count - shown:,} more"] if count > shown else []


def _target(target: dict[str, Any]) -> str:
    start = f"{target['direction']} {target['item']}"
    if target["rating"] is None:
        return f"{start}: {target['ring_ratings']:,} likes theirs, {target['other_ratings']:,} not"
    return f"{start}: rated {number(target['rating'])}, {number(target['rating_without'])} without them"
