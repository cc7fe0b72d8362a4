"""Follows Prometheus step by step. Events are written out before the state that follows them is saved."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from stream_outliers.errors import UserError
from stream_outliers.formats.events import Event
from stream_outliers.formats.prometheus import Answer
from stream_outliers.kafka.observer import Observer
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.output import Output
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.promql.client import Client, QueryError
from stream_outliers.promql.settings import PromqlSettings
from stream_outliers.promql.steps import Steps
from stream_outliers.promql.store import LOG, Store

logger = logging.getLogger(__name__)

_LOG_NAME = f"{LOG}/0"
_SAMPLES_A_REQUEST, _MOST_STEPS = 200_000, 1000
_CHECKPOINT_SECONDS, _RETRY_SECONDS, _LOCK_SECONDS, _NAP_SECONDS = 5.0, 5.0, 2.0, 0.2


def run_poller(
    promql: PromqlSettings,
    settings: PipelineSettings,
    observer: Observer,
    stop: threading.Event,
    show: Callable[[list[Event]], None],
    *,
    once: bool = False,
) -> None:
    """Works until `stop` is set or, with `once`, up to the present. Only at the start is an outage an error."""
    store = Store(promql.state, settings)
    for _ in range(round(_LOCK_SECONDS / _NAP_SECONDS)):  # a `model` command holds the lock for a moment
        with store.locked() as mine:
            if mine:
                return Poller(promql, store, observer, show).run(stop, once=once)
        time.sleep(_NAP_SECONDS)
    raise UserError(f"another process is running on {store.path}; give each its own promql.state")


class Poller:
    def __init__(
        self, promql: PromqlSettings, store: Store, observer: Observer, show: Callable[[list[Event]], None]
    ) -> None:
        self._promql, self._store, self._observer, self._show = promql, store, observer, show
        self._client, self._steps, self._pipeline = Client(promql), Steps(store.settings), store.load()
        self._step = self._steps.length
        self._saved_at, self._unsaved, self._retry_at = time.monotonic(), False, 0.0
        self._complaints: dict[str, str] = {}
        try:
            self._pipeline.reconfigure(store.settings)
        except UserError as error:
            raise UserError(str(error).replace("kafka.group", "promql.state")) from None
        # A query that cannot work is an error now, and not a gap later.
        now = self._present()
        answers = {name: self._client.query(name, now, now, self._step) for name in promql.queries}
        for name in [name for name, answer in answers.items() if not answer.size]:
            logger.warning("the query %s gives no series at present", name)
        self._span = _span(sum(answer.size for answer in answers.values()))
        first = now - round(promql.backfill_seconds * 1000) // self._step * self._step
        self._cursor = first if store.saved.cursor is None else -(-store.saved.cursor // self._step) * self._step

    def run(self, stop: threading.Event, *, once: bool) -> None:
        start = datetime.fromtimestamp(self._cursor / 1000, UTC)
        logger.info("reading %s from %s; the state is in %s", self._promql.url, f"{start:%FT%TZ}", self._store.path)
        self._save()
        self._report()
        self._emit(self._pipeline.settle())
        end, behind = self._present(), True
        while not stop.is_set():
            if self._store.pin_requests(self._pipeline):
                self._emit(self._pipeline.settle())
            if behind and self._cursor > end:
                behind = False
                logger.info("caught up with the present")
                self._save()
                if once:
                    break
            present = end if once else self._present()
            if self._cursor <= present and time.monotonic() >= self._retry_at:
                self._poll(present, patient=not once)
            else:
                stop.wait(_NAP_SECONDS)
            if self._unsaved and time.monotonic() - self._saved_at >= _CHECKPOINT_SECONDS:
                self._save()
            self._observer.beat(ready=not self._retry_at)
        self._save()
        self._observer.beat(ready=False)
        logger.info("stopped; all work is saved")

    def _present(self) -> int:
        """The last step whose samples have surely been scraped."""
        return round((time.time() - self._promql.delay_seconds) * 1000) // self._step * self._step

    def _poll(self, present: int, *, patient: bool) -> None:
        first = self._cursor
        last = min(present, first + (self._span - 1) * self._step)
        try:
            answers = {name: found for name in self._promql.queries if (found := self._ask(name, first, last))}
        except QueryError as error:
            self._span = max(1, (last - first) // self._step // 8)  # the range may have been too much
            if first < last:
                return
            if not patient:
                self._save()
                raise
            self._complain("", f"{error}; asking again every {_RETRY_SECONDS:g} s")
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._observer.count("reconnects")
            self._tick(present)
            return
        if self._complaints.pop("", None):
            logger.info("Prometheus answers again")
        self._cursor, self._retry_at = last + self._step, 0.0
        self._emit(self._pipeline.feed_records(self._steps.read(answers, first, last)))
        self._tick(self._cursor)
        self._span = min(2 * self._span, _span(sum(answer.size for answer in answers.values())))

    def _ask(self, name: str, first: int, last: int) -> Answer | None:
        """None for a step at which the query cannot be evaluated, which must not hold up the others for ever."""
        self._observer.beat(ready=not self._retry_at)
        try:
            answer = self._client.query(name, first, last, self._step)
        except QueryError as error:
            if not error.final or first < last:
                raise
            self._complain(name, f"{error}; its series are missing while that lasts")
            return None
        self._complaints.pop(name, None)
        return answer

    def _complain(self, about: str, message: str) -> None:
        if self._complaints.get(about) != message:
            logger.warning("%s", message)
        self._complaints[about] = message

    def _tick(self, now: int) -> None:
        newest = self._pipeline.stream_time
        if newest is not None and self._pipeline.wants_tick(silence := now / 1000 - newest):
            self._pipeline.pin(Command(action="tick", seconds=silence))
            self._save()
            self._emit(self._pipeline.settle())

    def _emit(self, output: Output) -> None:
        self._show(output.events)
        self._observer.record(_LOG_NAME, output)
        self._unsaved = True
        self._report()

    def _report(self) -> None:
        lag = max(0, (self._present() - self._cursor) // self._step)
        self._observer.report(_LOG_NAME, self._pipeline.statuses(), lag)

    def _save(self) -> None:
        self._observer.count("checkpoint_bytes", self._store.save(self._pipeline))
        self._observer.count("checkpoints")
        self._saved_at, self._unsaved = time.monotonic(), False

    @property
    def _cursor(self) -> int:
        assert self._store.saved.cursor is not None
        return self._store.saved.cursor

    @_cursor.setter
    def _cursor(self, cursor: int) -> None:
        self._store.saved.cursor = cursor


def _span(series: int) -> int:
    """How many steps to ask for at once."""
    return min(max(_SAMPLES_A_REQUEST // max(series, 1), 1), _MOST_STEPS)
