"""`scan`: the daemon's pipeline, over files."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from stream_outliers.cli.display import Display
from stream_outliers.cli.grading import Grades
from stream_outliers.cli.ranking import Ranking
from stream_outliers.cli.settings import load_config
from stream_outliers.errors import UserError
from stream_outliers.formats.events import Event, NoticeEvent
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.flow_order import FlowOrder
from stream_outliers.formats.source import Source, open_source
from stream_outliers.pipeline.dump import DUMP_START, Replay
from stream_outliers.pipeline.output import Output
from stream_outliers.pipeline.pipeline import Pipeline
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.web.report import ScanReport

log = logging.getLogger(__name__)

_SHOWN = 10  # of skipped lines, and of each kind of notice about the input
_ABOUT_THE_INPUT = {"judged_as_batch": logging.INFO, "field_left_out": logging.INFO, "too_short": logging.WARNING}
_OF_MORE_KEYS = {"judged_as_batch": "each judged as one batch", "too_short": "with too few rows to judge"}


@click.command(epilog="Example: stream-outliers scan metrics.csv.gz --ignore host --label incident")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--config", metavar="FILE", help="Settings in TOML; the same file that `run` takes.")
@click.option("--connector", metavar="NAME", help="Use a connector's settings.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Leave a column out. May be repeated.")
@click.option("--label", metavar="COLUMN", help="The truth: kept from the model, and used to grade it.")
@click.option("--all", "every_row", is_flag=True, help="Print every row, not only the flagged.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines on a terminal too.")
@click.option("--group-by", metavar="COLUMN", help="One model for each value of this column.")
@click.option("--time", "time_field", metavar="COLUMN", help='The column of times; "" for none.  [default: found]')
@click.option("--time-format", metavar="PATTERN", help='How times are written, such as "%d/%m/%Y %H:%M".')
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: found]")
@click.option("--false-alarm-rate", type=float, metavar="RATE", help="Share of normal rows to flag.  [default: 0.001]")
@click.option("--trusted", metavar="FILE", help="For ratings: users known to be genuine, one id a line.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write charts and episodes as HTML.")
@click.option("--save-model", type=click.Path(dir_okay=False, path_type=Path), help="Save it for `model import`.")
@click.option("--save-key", metavar="KEY", help="Whose model to save, with --group-by.")
def command(files: tuple[str, ...], ignore: tuple[str, ...], label: str | None, **options: Any) -> None:
    """Find the outliers in CSV, TSV, JSON Lines, Parquet or .npy files, gzipped or not; `-` is standard input.

    Several files are read as one stream, in the order given. A dump of a Kafka log replays to the daemon's events.
    """
    flags = {f"input.{name}": options[name] for name in ("group_by", "time_field", "time_format", "decimal")}
    flags["detector.false_alarm_rate"] = options["false_alarm_rate"]
    flags["ratings.trusted_file"] = options["trusted"]
    settings = load_config(options["config"], flags, options["connector"]).pipeline
    reading = msgspec.structs.replace(settings.input, ignore=(*settings.input.ignore, *ignore))
    settings = msgspec.structs.replace(settings, input=reading)
    _check_paths(files, {"--save-model": options["save_model"], "--report": options["report"]})
    if options["save_model"] and settings.grouped and options["save_key"] is None:
        raise UserError("there is a model for each key; say which to save with --save-key")
    scan = Scan(settings, Display(as_json=options["as_json"]), label, ignore, every_row=options["every_row"])
    scan.report = ScanReport() if options["report"] else None
    # A pipe may never end, so its flows cannot wait to be put in order.
    if settings.input.format == "flows" and all(path != "-" and Path(path).is_file() for path in files):
        scan.order = FlowOrder(settings.windows.lateness_seconds)
    # Once it has freed a block this large, glibc reuses smaller ones rather than map fresh pages for each array.
    np.empty(30 << 20, np.uint8)
    with threadpool_limits(1):
        for path in files:
            with open_source(path) as source:
                scan.read(source)
        scan.finish()
    scan.write_report(options["report"], files)
    if options["save_model"]:
        scan.save(options["save_model"], options["save_key"] or "")


def _check_paths(files: tuple[str, ...], outputs: dict[str, Path | None]) -> None:
    """Fail now, not after the first files have been scanned."""
    taken = {_identity(Path(path)): f"the input {path}" for path in files if path != "-" and Path(path).stat()}
    for option, output in outputs.items():
        if output:
            output.parent.stat()
            if _identity(output) in taken:
                raise UserError(f"{option} would overwrite {taken[_identity(output)]}")
            taken[_identity(output)] = f"the file of {option}"


def _identity(path: Path) -> object:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


class Scan:
    def __init__(
        self, settings: PipelineSettings, display: Display, label: str | None, ignore: tuple[str, ...], every_row: bool
    ) -> None:
        self._settings, self._display, self._every_row = settings, display, every_row
        self._label, self._ignore = label, ignore
        self._grades = Grades() if label is not None else None
        self._ranking = Ranking()
        self._counts: Counter[str] = Counter()
        self._stream: tuple[FileReader, Pipeline] | None = None  # of the files that are not dumps
        self._last: Pipeline | None = None
        self._columns: set[str] | None = None
        self._first_reject = ""
        self._notices: Counter[str] = Counter()
        self.report: ScanReport | None = None
        self.order: FlowOrder | None = None

    def read(self, source: Source) -> None:
        with self._display.progress(source.name) as advance:
            if source.head.startswith(DUMP_START):
                replay = Replay(source.name, source.blocks(), every_row=self._every_row)
                self._last = replay.pipeline
                for output in replay:
                    self._take(output, f"{source.name}, offset", 0)
                    advance(source.progress(), self._counts["vectors"])
                return
            reader, self._last = self._stream = self._stream or (
                FileReader(self._settings.input, self._settings.limits, self._label, self._ignore),
                Pipeline(self._settings, Path(source.name).name, every_row=self._every_row, finite=True),
            )
            for batch, produced in enumerate(reader.read(source)):
                if batch == 0 and produced.runs:
                    self._compare_columns(source.name, set(produced.runs[0].names or ()))
                produced = produced if self.order is None else self.order.hold(produced)
                self._take(self._last.feed_records(produced), f"{source.name}, line", 1 - reader.first_offset)
                advance(source.progress(), self._counts["vectors"])

    def finish(self) -> None:
        if self._stream:
            if self.order:
                self._score_held(self.order, self._stream[1])
            self._take(self._stream[1].finish(), "line", 1)
        counts = self._counts
        for kind, words in _OF_MORE_KEYS.items():
            if (more := self._notices[kind] - _SHOWN) > 0:
                log.log(_ABOUT_THE_INPUT[kind], f"and {more:,} more keys, {words}")
        if self._stream and 3 * (late := counts["late_records"] + counts["wild_records"]) > counts["flows"] > 0:
            lost = f"{late:,} of {counts['flows']:,} flows were out of order and left out, so the result is unsound"
            raise UserError(f"{lost}; check their times, and give a file rather than a pipe")
        if self._stream and counts["flows"] and not counts["vectors"]:
            raise UserError(f"the {counts['flows']:,} flows fill no window; give more, or lower windows.seconds")
        judged = counts["vectors"] - counts["warming_vectors"] - counts["unscored_vectors"]
        if self._stream and not judged:
            rows = counts["ratings"] or counts["vectors"]
            unread = f"no line could be read as a record; the first: {self._first_reject}"
            empty = unread if counts["rejects"] else "the input holds no rows"
            if counts["unselected_samples"] and not counts["samples"]:
                empty = "no numeric sample passes input.series.match and input.series.exclude"
            keys = len(self._stream[1].keys())
            shared = f", shared among {keys:,} keys" if keys > 1 else ""
            raise UserError(f"too few rows to judge: {rows:,}{shared}" if rows else empty)
        parts = {
            "flows": "flows",
            "ratings": "ratings",
            "likes": "of them likes with no value",
            "withdrawals": "of them withdrawals",
            "samples": "samples",
            "unselected_samples": "more not selected",
            "refused_samples": "over limits.features",
            "late_records": "too late for their window",
            "wild_records": "with a time far from the rest",
            "late_flow_bytes": "bytes of long flows too late for their window",
            "vectors": "windows"
            if counts["flows"] or counts["samples"]
            else "looks at users"
            if counts["ratings"]
            else "rows",
            "outliers": "flagged",
            "episodes": "episodes",
            "warming_vectors": "not judged during the warm-up",
            "unscored_vectors": "with too little observed",
            "muted_outliers": "flags muted by alerts.rules",
            "capped_events": "events held back by alerts.max_vector_events",
            "rejects": "skipped",
        }
        shown = {name: counts[name] for name in parts if counts[name] or name in ("outliers", "episodes")}
        parts["episodes"] = "episode" if counts["episodes"] == 1 else "episodes"
        log.info(", ".join(f"{count:,} {parts[name]}" for name, count in shown.items()), extra={"fields": shown})
        if self._grades:
            log.info(self._grades.describe(), extra={"fields": self._grades.figures()})
        for line in self._ranking.lines() if counts["ratings"] else ():
            log.info("%s", line)

    def save(self, path: Path, key: str) -> None:
        assert self._last is not None
        path.write_bytes(self._last.export(key))
        log.info("saved the model to %s", path)
        if any(each.key == key and each.status.warmup < 1 for each in self._last.statuses()):
            log.warning("that model has not finished its warm-up, and gives no scores until it has")

    def write_report(self, path: Path, files: tuple[str, ...]) -> None:
        if self.report and self._last:
            names, grades = [Path(file).name for file in files], self._grades.figures() if self._grades else {}
            path.write_text(self.report.html(names, self._last.statuses(), self._counts, grades), "utf-8", "replace")
            log.info("wrote the report to %s", path)

    def _score_held(self, order: FlowOrder, pipeline: Pipeline) -> None:
        with self._display.progress("scoring") as advance:
            for produced in order.release():
                self._take(pipeline.feed_records(produced), "record", 1)
                advance(self._counts["flows"] / len(order), self._counts["vectors"])

    def _compare_columns(self, file: str, names: set[str]) -> None:
        if self._columns is not None and names != self._columns:
            log.warning("%s has other columns than the file before it, and goes on with the same model", file)
        self._columns = names

    def _take(self, output: Output, place: str, shift: int) -> None:
        for reject in output.rejects:
            self._counts["rejects"] += 1
            self._first_reject = self._first_reject or reject.detail
            if self._counts["rejects"] <= _SHOWN:
                log.warning("%s %d is skipped: %s", place, reject.offset + shift, reject.detail)
        self._counts += output.counts
        if self._counts["ratings"]:
            self._ranking.add(output.events)
        if self.report:
            self.report.add(output)
        for scored in output.scored if self._grades else ():
            assert self._grades is not None
            self._grades.add(scored)
        self._display.show([event for event in output.events if self._is_result(event)])

    def _is_result(self, event: Event) -> bool:
        """What is said about the reading of a file goes to the log instead."""
        if self._stream and isinstance(event, NoticeEvent) and event.kind in _ABOUT_THE_INPUT:
            self._notices[event.kind] += 1
            if self._notices[event.kind] <= _SHOWN or event.kind not in _OF_MORE_KEYS:
                log.log(_ABOUT_THE_INPUT[event.kind], "%s%s", f"{event.key}: " if event.key else "", event.message)
            return False
        return True
