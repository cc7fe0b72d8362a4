"""Generated series, and the forms in which they travel. A sample is (labels, seconds, value)."""

import json
from datetime import UTC, datetime

import numpy as np

from stream_outliers.cli.settings import load_config
from stream_outliers.features.records import Records
from stream_outliers.formats.choice import make_decoder
from stream_outliers.pipeline.stages import make_stage
from tests.pipeline.logs import messages

START = 1_700_000_040  # a whole minute


def connector(name, **changes):
    """`input__group_by=...` sets input.group_by."""
    flags = {key.replace("__", "."): value for key, value in changes.items()}
    return load_config(flags=flags, connector=name).pipeline


def series(name, values, step=60, start=0, **labels):
    labels = {"__name__": name, "job": "api", **labels}
    return [(labels, START + start + step * index, value) for index, value in enumerate(values)]


def by_time(samples):
    return sorted(samples, key=lambda sample: sample[1])


def service(steps, gauges=19, seed=0, broken=()):
    """A counter and gauges that follow one load. In the `broken` steps, queue 3 follows its mirror image."""
    random = np.random.default_rng(seed)
    load = random.uniform(20, 80, steps)
    columns = load[:, None] * np.arange(1, gauges + 1) + random.normal(size=(steps, gauges))
    columns[list(broken), 3] = (100 - load[list(broken)]) * 4
    requests = np.cumsum(60 * (load + random.normal(size=steps)))
    samples = series("http_requests_total", requests.round().tolist(), pod="a")
    for number, column in enumerate(columns.T):
        samples += series("queue_length", column.round(2).tolist(), queue=str(number))
    return by_time(samples)


def adapter(samples):
    return [
        json.dumps(
            {
                "labels": labels,
                "name": labels["__name__"],
                "timestamp": f"{datetime.fromtimestamp(time, UTC):%FT%TZ}",
                "value": str(value),
            },
            separators=(",", ":"),
        ).encode()
        for labels, time, value in samples
    ]


def _point(labels):
    measurement, field = labels["__name__"].split("_", 1)
    return measurement, {tag: value for tag, value in labels.items() if tag != "__name__"}, field


def line_protocol(samples):
    lines = []
    for labels, time, value in samples:
        measurement, tags, field = _point(labels)
        head = ",".join([measurement, *(f"{tag}={text}" for tag, text in tags.items())])
        lines.append(f"{head} {field}={value} {time}000000000".encode())
    return lines


def telegraf_json(samples):
    points = [(*_point(labels), time, value) for labels, time, value in samples]
    return [
        json.dumps({"fields": {field: value}, "name": name, "tags": tags, "timestamp": time}).encode()
        for name, tags, field, time, value in points
    ]


def range_answer(samples):
    result = {}
    for labels, time, value in samples:
        own = result.setdefault(json.dumps(labels, sort_keys=True), {"metric": labels, "values": []})
        own["values"].append([time, str(value)])
    matrix = {"resultType": "matrix", "result": [result[name] for name in sorted(result)]}
    return json.dumps({"status": "success", "data": matrix}, separators=(",", ":")).encode()


def features(samples, **changes):
    """What the model is given: for each feature, its value by minute."""
    settings = connector("prometheus", **changes)
    (records,) = make_decoder(settings.input, settings.limits).decode(messages(adapter(samples))).runs
    records.stamps, records.keys, stage = records.times, None, make_stage(settings)
    end = Records(records.offsets[-1:], records.indexes[-1:], records.times[-1:])
    found = {}
    for run in stage.process(records).runs + stage.idle(np.inf, end).runs:
        for name, column in zip(run.names, run.values.T, strict=True):
            known = ~np.isnan(column)
            minutes = ((run.times[known] - START) // 60).astype(int).tolist()
            found.setdefault(name, {}).update(zip(minutes, column[known].tolist(), strict=True))
    return found
