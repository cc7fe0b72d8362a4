"""Puts the flows of files in order of time, in bounded memory, so that none comes after its window has closed."""

import logging
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from stream_outliers.features.records import Floats, Produced, Records

log = logging.getLogger(__name__)

_SORTED_AT_ONCE = 2**17  # flows
_SAMPLED = 256  # one time in this many is kept, to cut the flows into spans of that size
_WILD_SECONDS = 366 * 86_400


class _Shelf:
    """Tables in a temporary file, by label."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.places: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def put(self, label: int, table: pa.Table) -> None:
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        self.places[label].append((start, self._file.tell() - start))

    def get(self, label: int) -> Iterator[pa.Table]:
        for start, size in self.places[label]:
            self._file.seek(start)
            yield pa.ipc.open_stream(self._file.read(size)).read_all()

    def close(self) -> None:
        self._file.close()


class FlowOrder:
    """Holds flows on disk until all are read. If the daemon would have taken them all, they keep their order.

    Otherwise they come by their ends, as an exporter sends them, and their offsets count them in that order.
    """

    def __init__(self, lateness_seconds: float) -> None:
        self._shelf, self._lateness = _Shelf(), lateness_seconds
        self._samples: list[Floats] = []
        self._latest_start, self._disordered, self._count, self._wild = -np.inf, False, 0, 0

    def __len__(self) -> int:
        return self._count

    def hold(self, produced: Produced) -> Produced:
        """Returns what is left: rejects and notes."""
        for records in produced.runs:
            if (timeless := np.isnan(records.times)).any():
                produced.rejects += records.take(np.flatnonzero(timeless)).refuse("bad_time", "the record has no time")
                records = records.take(np.flatnonzero(~timeless))
            if len(records):
                self._hold(records)
        return Produced([], produced.rejects, produced.notes, produced.counts)

    def release(self) -> Iterator[Produced]:
        with closing(self._shelf) as shelf:
            tables = (pa.concat_tables(shelf.get(label)) for label in shelf.places)
            if not self._disordered:
                yield from (Produced([_records(table)]) for table in tables)
                return
            log.info("the flows are out of order in time, so they are sorted first; the daemon would not sort them")
            yield Produced(counts=Counter(flows=self._wild, wild_records=self._wild))
            first = 0
            for table in self._sorted(tables):
                records = _records(table)
                records.offsets, records.indexes = first + np.arange(len(table)), np.zeros(len(table), np.int64)
                first += len(table)
                yield Produced([records])

    def _hold(self, records: Records) -> None:
        assert records.table is not None
        # Sorted, times that are years from the rest would gather and pass for a capture of their own.
        wild = np.abs(records.times - np.quantile(records.times, 0.5, method="lower")) > _WILD_SECONDS
        ends = records.times[~wild]
        starts = np.append(self._latest_start, ends - records.table["seconds"].to_numpy()[~wild])
        latest = np.maximum.accumulate(starts)
        self._disordered |= bool((ends < latest[1:] - self._lateness).any())
        self._latest_start, self._wild = latest[-1], self._wild + int(wild.sum())
        self._samples.append(ends[-self._count % _SAMPLED :: _SAMPLED].copy())
        own = {"offset": records.offsets, "index": records.indexes, "time": records.times, "wild": wild}
        own |= {} if records.keys is None else {"key": records.keys}
        table = pa.table(dict(zip(records.table.column_names, records.table.columns, strict=True)) | own)
        self._shelf.put(self._count // _SORTED_AT_ONCE, table)
        self._count += len(records)

    def _sorted(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        cuts = np.sort(np.concatenate(self._samples))[:: _SORTED_AT_ONCE // _SAMPLED]
        with closing(_Shelf()) as shelf:
            for table in tables:
                table = table.filter(~np.asarray(table["wild"])).sort_by("time")
                spans = np.searchsorted(cuts, table["time"].to_numpy(), "right")
                for span, start, size in zip(*np.unique(spans, return_index=True, return_counts=True), strict=True):
                    shelf.put(int(span), table.slice(start, size))
            for span in sorted(shelf.places):
                yield pa.concat_tables(shelf.get(span)).sort_by("time")


def _records(table: pa.Table) -> Records:
    table = table.combine_chunks()
    own = [name for name in ("offset", "index", "time", "wild", "key") if name in table.column_names]
    offsets, indexes, times = (table[name].to_numpy() for name in own[:3])
    keys = table["key"].chunk(0) if "key" in own else None
    return Records(offsets, indexes, times, table=table.drop_columns(own), keys=keys)
