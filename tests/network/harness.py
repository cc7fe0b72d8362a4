import json
from itertools import pairwise

import msgspec
import numpy as np
from click.testing import CliRunner

from stream_outliers.cli.main import main
from stream_outliers.cli.settings import load_config
from stream_outliers.features.records import Records
from stream_outliers.formats.choice import make_decoder
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.messages import Messages
from stream_outliers.formats.source import open_source


def settings(connector, **flags):
    return load_config(
        flags={key.replace("__", "."): value for key, value in flags.items()}, connector=connector
    ).pipeline


def messages(values):
    values = [value if isinstance(value, bytes) else msgspec.json.encode(value) for value in values]
    offsets = np.arange(len(values))
    return Messages("flows", 0, offsets, offsets * 0 - 1, [], values)


def cut(whole, cuts):
    return [whole.slice(start, stop) for start, stop in pairwise(sorted({0, *cuts, len(whole)}))]


def decode(connector, values, **flags):
    own = settings(connector, **flags)
    return make_decoder(own.input, own.limits).decode(messages(values))


def read(connector, path, **flags):
    own = settings(connector, **flags)
    with open_source(path) as source:
        batches = list(FileReader(own.input, own.limits).read(source))
    assert [reject for produced in batches for reject in produced.rejects] == []
    return Records.concatenate([run for produced in batches for run in produced.runs])


def rows(records):
    return records.table.append_column("time", [records.times]).to_pylist()


def cli(*arguments):
    return CliRunner().invoke(main, ["--log-format", "text", *map(str, arguments)], catch_exceptions=False)


def opened(events):
    events = map(json.loads, events.splitlines()) if isinstance(events, str) else events
    return [event for event in events if event["type"] == "episode" and event["state"] == "open"]
