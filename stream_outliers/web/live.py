"""The live page: is it watching, and what has it found?"""

import copy
import time
from dataclasses import replace

from stream_outliers.web.episodes import Sighting
from stream_outliers.web.monitor import Monitor, Watch
from stream_outliers.web.render import CHARTS, EpisodeView, ModelView, render

# As in deploy/prometheus/rules.yml.
_STARVED_SECONDS, _LATE_SECONDS, _REJECTED_SHARE = 900, 600, 0.01
_EPISODES = 12
_TONES = ("bad", "warn", "good")


def live_page(monitor: Monitor) -> str:
    # Only copies leave the lock, so that drawing does not hold up the scoring.
    with monitor.lock:
        sightings = sorted(monitor.episodes.sightings.values(), key=lambda each: each.closed is None)[::-1]
        episodes = [_episode(monitor, sighting) for sighting in sightings[:_EPISODES]]
        paging = [each for each in sightings if each.closed is None and not each.historical]
        models = sorted(_models(monitor), key=lambda model: _TONES.index(model.tone))
        models[:CHARTS] = [replace(model, trace=copy.deepcopy(model.trace)) for model in models[:CHARTS]]
        context = {
            "counts": monitor.counts.copy(),
            "rejects": {reason: count for reason, count in monitor.rejects.items() if count},
            "lag": sum(view.lag for view in monitor.logs.values()),
            "logs": [*monitor.logs],
            "flags": [*reversed(monitor.flags)],
            "notices": [*reversed(monitor.notices)],
            "verdict": _verdict(monitor, models, paging),
        }
    return render("live.html", caption=monitor.caption, models=models, episodes=episodes, **context)


def _episode(monitor: Monitor, sighting: Sighting) -> EpisodeView:
    event, peak = sighting.event, sighting.event.peak
    if sighting.closed is None and (trace := monitor.logs[sighting.log].traces.get(event.key)):
        highest = trace.mark_episode(event.start_row, None)
        # With several open at once, a score cannot be put down to one of them.
        model = monitor.find(sighting.log, event.key)
        peak = peak if model and model.later_episodes else max(peak, highest)
    return EpisodeView(event, peak, sighting.historical)


def _models(monitor: Monitor) -> list[ModelView]:
    now, views = time.time(), []
    for log, watch in monitor.watches():
        key = watch.model.key
        views.append(ModelView(key or log, watch.model.status, *_state(watch, now), monitor.logs[log].traces.get(key)))
    return views


def _state(watch: Watch, now: float) -> tuple[str, str]:
    status = watch.model.status
    if watch.overdue(now) > _STARVED_SECONDS:
        return f"no input for {_duration(now - watch.fed)}", "bad"
    if watch.delay > _LATE_SECONDS:
        return f"{_duration(watch.behind)} behind", "warn"
    if watch.model.episode:
        return "episode open", "bad"
    if status.warmup < 1:
        return f"warming up, {status.warmup:.0%}", "warn"
    if status.frozen or status.drift > 1:
        return "frozen" if status.frozen else "drifting", "warn"
    return "watching", "good"


def _verdict(monitor: Monitor, models: list[ModelView], paging: list[Sighting]) -> tuple[str, str, str]:
    """Tone, headline and detail. Being blind comes first, because then nothing else on the page can be trusted."""
    rejected, messages = sum(monitor.rejects.values()), monitor.counts.get("messages", 0)
    refused = f"{rejected:,} of {messages:,.0f} messages were rejected" if rejected else ""
    watches, now = [watch for _, watch in monitor.watches()], time.time()
    if not monitor.healthy:
        return "bad", "Blind: stuck", f"The work has not moved for {_duration(monitor.silence)}."
    if not monitor.ready:
        return "bad", "Blind: not ready", "It is starting, stopping, or waiting for its input."
    if not monitor.logs:
        return "good", "Standing by", "Other workers hold all the partitions."
    if not models and not rejected and monitor.counts.get("rekeyed_messages"):
        return "good", "Standing by", "This worker copies records to the re-key topic, and holds no model."
    if not models:
        return "warn", "Blind: no vector yet", refused or "Nothing has come in."
    if all(watch.overdue(now) > _STARVED_SECONDS for watch in watches):
        return "bad", "Blind: starved", f"No usable vector for {_duration(now - max(each.fed for each in watches))}."
    if paging:
        latest = ": ".join(filter(None, [paging[0].event.key, paging[0].features]))
        return "bad", "Episode open" if len(paging) == 1 else f"{len(paging):,} episodes open", latest
    if all(watch.delay > _LATE_SECONDS for watch in watches):
        age = _duration(min(watch.behind for watch in watches))
        return "warn", "Reading the past", f"The latest records are {age} old. Historical episodes page no one."
    if all(model.status.warmup < 1 for model in models):
        return "warn", "Blind: warming up", "Scores start when the model has seen enough rows."
    if troubled := [model for model in models if model.tone != "good"]:
        more = f", and {len(troubled) - 1:,} more" if len(troubled) > 1 else ""
        return "warn", "Watching, in part", f"{troubled[0].name}: {troubled[0].state}{more}"
    if rejected > _REJECTED_SHARE * messages:
        return "warn", "Watching, in part", refused
    return "good", "Watching", "No episode is open."


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
