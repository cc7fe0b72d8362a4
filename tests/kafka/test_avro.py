"""Avro through Confluent's library. Confluent's registry server is not to be had here, so a stand-in serves schemas."""

import io
import json
import struct
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.rig import Stream
from stream_outliers.errors import UserError
from stream_outliers.formats.messages import Messages
from stream_outliers.kafka.drivers.base import BrokerError
from stream_outliers.kafka.intake import Intake
from stream_outliers.kafka.settings import KafkaSettings
from tests.kafka.harness import assert_alerts_equal_scan, changed, work

FIELDS = [{"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}}]
FIELDS += [{"name": f"f{column}", "type": ["null", "double"]} for column in range(12)]
SCHEMAS = {
    1: {"type": "record", "name": "Row", "fields": FIELDS},
    2: {"type": "record", "name": "Row", "fields": [*FIELDS, {"name": "note", "type": "string", "default": ""}]},
}
FAILING = {500: 500, 401: 401}  # ids for which the stand-in fails with that status


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        number = int(name) if name.isdigit() else None
        status = 200 if number in SCHEMAS else FAILING.get(number, 404)
        body = {"schema": json.dumps(SCHEMAS[number])} if status == 200 else {"error_code": status * 100 + 3}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def intake(registry):
    return Intake(KafkaSettings(schema_registry=registry))


def encode(schema_id, second, row):
    record = {"timestamp": datetime.fromtimestamp(1_800_000_000 + second, UTC)} | {
        f"f{n}": v for n, v in enumerate(row)
    }
    body = io.BytesIO()
    fastavro.schemaless_writer(body, SCHEMAS.get(schema_id, SCHEMAS[1]), record)
    return struct.pack(">bI", 0, schema_id) + body.getvalue()


def prepare(intake, *values):
    offsets = np.arange(len(values))
    return intake.prepare(Messages("vectors", 0, offsets, offsets, [], list(values)))


@pytest.mark.parametrize("rekey", [False, True])
def test_avro_of_several_schemas_is_scored(kafka, probe, registry, rekey):
    kafka = probe.settings = changed(kafka, schema_registry=registry, rekey=rekey)
    values = [encode(1 + at // 1000, at, row) for at, row in enumerate(Stream().rows(2000).tolist())]
    probe.create_input().produce(
        [encode(9, 0, [0.0] * 12), b"[1, 2, 3]", *values, encode(1, 2000, [None] + [0.0] * 11)]
    )
    monitor = work(kafka, 2003)
    assert monitor.counts["vectors"] == 2001 and monitor.rejects == {"unknown_schema": 1, "malformed": 1}
    assert probe.values(kafka.dead_letters) == [encode(9, 0, [0.0] * 12), b"[1, 2, 3]"]
    assert assert_alerts_equal_scan(probe)[-1]["time"].startswith("2027-01-15")


def test_a_failing_registry_refuses_no_message(intake):
    with pytest.raises(BrokerError, match="HTTP 500"):
        prepare(intake, encode(500, 0, [0.0] * 12))
    with pytest.raises(UserError, match="HTTP 401") as refusal:
        prepare(intake, encode(401, 0, [0.0] * 12))
    assert not isinstance(refusal.value, BrokerError)


@given(st.integers(0, 130), st.integers(0, 130), st.binary(max_size=12))
def test_broken_bytes_are_refused_cleanly_and_spoil_no_neighbour(intake, start, length, junk):
    good = encode(2, 0, [1.5] * 12)
    ready = prepare(intake, good[:start] + junk + good[start + length :], None, good)
    assert ready.refused.keys() <= {0} and ready.values[1] is None and json.loads(ready.values[2])["f3"] == 1.5
    assert ready.refused or "f0" in json.loads(ready.values[0])
