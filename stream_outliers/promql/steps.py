"""Answers as a log. An offset is a step's time in milliseconds, so events get the same ids however ranges are cut."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_outliers.errors import UserError
from stream_outliers.features.records import Produced, Records
from stream_outliers.formats.decoder import Refusal
from stream_outliers.formats.prometheus import Answer, RangeDecoder
from stream_outliers.pipeline.settings import PipelineSettings


class Steps:
    def __init__(self, settings: PipelineSettings) -> None:
        self.length = round(settings.windows.seconds * 1000)
        if self.length / 1000 != settings.windows.seconds:
            raise UserError("windows.seconds is the queries' step, and must be a whole number of milliseconds")
        self._decoder = RangeDecoder(settings.input, settings.limits)

    def read(self, answers: dict[str, Answer], first: int, last: int) -> Produced:
        try:
            produced = self._decoder.records(np.zeros(1, np.int64), self._decoder.samples(answers))
        except Refusal as refusal:
            raise UserError(f"an answer from Prometheus cannot be used: {refusal.detail}") from None
        runs, produced.runs = produced.runs, []
        for records in runs:
            records.offsets = np.rint(records.times * 1000 / self.length).astype(np.int64) * self.length
            # A caching front end may round the range outwards.
            if len(asked := np.flatnonzero((records.offsets >= first) & (records.offsets <= last))):
                produced.runs.append(self._with_endings(records.take(asked)))
        return produced

    def _with_endings(self, records: Records) -> Records:
        """A step is known to be whole, so each model's samples are followed by a record that closes their window."""
        count = len(records)
        models = np.zeros(count) if records.keys is None else records.keys.dictionary_encode().indices.to_numpy()
        _, firsts = np.unique((records.offsets - records.offsets[0]) // self.length * count + models, return_index=True)
        rows = np.concatenate([np.arange(count), np.sort(firsts)])
        order = np.argsort(records.offsets[rows], kind="stable")
        records, ending = records.take(rows[order]), order >= count
        assert records.table is not None
        return replace(
            records,
            indexes=np.arange(len(records)) - np.searchsorted(records.offsets, records.offsets),
            times=(records.offsets + (0.5 + ending) * self.length) / 1000,  # mid-window, out of rounding's way
            table=pa.table(
                {"series": pc.if_else(ending, "", records.table["series"]), "value": records.table["value"]}
            ),
        )
