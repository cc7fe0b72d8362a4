"""What `check` finds out about Prometheus and the state file. It writes nothing."""

import os
import time
from collections.abc import Iterator

from stream_outliers.errors import UserError
from stream_outliers.kafka.checkup import Finding
from stream_outliers.pipeline.settings import PipelineSettings
from stream_outliers.promql.client import Client
from stream_outliers.promql.settings import PromqlSettings
from stream_outliers.promql.steps import Steps
from stream_outliers.promql.store import Store


def examine(promql: PromqlSettings, settings: PipelineSettings) -> Iterator[Finding]:
    try:
        store = Store(promql.state, settings)
        store.load().reconfigure(store.settings)
        if not os.access(store.path.parent, os.W_OK):
            raise UserError(f"the folder of promql.state, {store.path.parent}, is missing or cannot be written")
        yield Finding("ok", f"the state {'is' if store.path.exists() else 'will be'} in {store.path}")
        client, steps, total = Client(promql), Steps(settings), 0
        now = round((time.time() - promql.delay_seconds) * 1000) // steps.length * steps.length
        for name in promql.queries:
            counts = steps.read({name: client.query(name, now, now, steps.length)}, now, now).counts
            total += (found := counts["samples"] if counts else 0)
            yield Finding("ok" if found else "note", f"the query {name} gives {found} series")
        if not total:
            raise UserError("no query gives a series: check promql.queries and input.series")
    except UserError as error:
        yield Finding("fail", str(error).replace("kafka.group", "promql.state"))
