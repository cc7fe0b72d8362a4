"""`send` and `run` from the outside."""

import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import confluent_kafka
import numpy as np
import pytest

from benchmarks.rig import COMMAND, Stream, WorkerProcess, wait_until
from tests.kafka.harness import assert_alerts_equal_scan, changed, cli, work, worker


def flagged(events):
    return {event["row"]: event["score"] for event in events if event["type"] == "vector"}


def scan(*arguments):
    result = cli(None, "scan", *arguments)
    return flagged(map(json.loads, result.stdout.splitlines()))


def test_send_and_run_flag_what_scan_flags(kafka, probe, driver, tmp_path):
    start, file = datetime(2026, 1, 1, tzinfo=UTC), tmp_path / "rows.csv"
    lines = ["timestamp,label," + ",".join(f"f{column}" for column in range(12))]
    for minute, row in enumerate(Stream(spikes=0.01).rows(4000).tolist()):
        cells = [(start + timedelta(minutes=minute)).isoformat(), minute % 2, *row]
        cells[5] = "" if minute % 97 == 0 else cells[5]
        lines.append(",".join(map(str, cells)))
    file.write_text("\n".join(lines))
    assert cli(kafka, "send", file, "--ignore", "label").exit_code == 0

    with WorkerProcess(tmp_path, kafka=changed(kafka, driver=driver, checkpoint_seconds=3600)) as daemon:
        wait_until(lambda: daemon.metric("stream_outliers_vectors_total") == 4000, "all rows")
        assert daemon.get("/healthz") == daemon.get("/readyz") == "ok\n"
        outliers = daemon.metric("stream_outliers_outliers_total")
        assert not probe.saved_everything()
        assert daemon.stop() == 0
    assert driver in daemon.log.read_text() and "Traceback" not in daemon.log.read_text()
    assert probe.saved_everything()
    expected = scan(file, "--ignore", "label")
    assert len(expected) == outliers >= 10
    assert flagged(probe.alerts()) == pytest.approx(expected, rel=1e-4)


def test_a_real_server_s_metrics_are_flagged_as_scan_flags_them(data_dir, kafka, probe):
    file = data_dir / "metrics" / "smd-2-7.csv.gz"
    assert cli(kafka, "send", file, "--ignore", "label").exit_code == 0
    with gzip.open(file) as lines:
        work(kafka, sum(1 for _ in lines) - 1)
    expected = scan(file, "--ignore", "label")
    assert expected and flagged(probe.alerts()) == pytest.approx(expected, rel=1e-4)


def test_bad_messages_become_dead_letters_and_stop_nothing(kafka, probe):
    good, bad = (
        Stream().values(1000),
        [b"{oops", b"[1,2]", b"\xff\xfe", b"[" * 99 + b"]" * 99, b"[" + b" " * 9000 + b"]"],
    )
    probe.create_input().produce(good[:500] + bad + good[500:])
    probe.produce([None], key=b"tombstone")
    monitor = work(kafka, 1006, limits={"message_bytes": 5000})
    assert (monitor.counts["vectors"], monitor.counts["tombstones"], sum(monitor.rejects.values())) == (1000, 1, 5)
    with closing(confluent_kafka.Consumer({"bootstrap.servers": kafka.brokers, "group.id": "reader"})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(kafka.dead_letters, 0, 0)])
        letters = consumer.consume(5, 120)
    assert [letter.value() for letter in letters] == bad
    headers = [dict(letter.headers()) for letter in letters]
    assert [each["source"].decode() for each in headers] == [f"{kafka.topic}/0/{at}" for at in range(500, 505)]
    assert [each["reason"] for each in headers[:2] + headers[4:]] == [b"malformed", b"wrong_width", b"too_large"]
    assert_alerts_equal_scan(probe)


def test_float32_with_many_vectors_a_message(kafka, probe):
    rows = Stream(spikes=0.01).rows(3000).astype("<f4")
    probe.create_input().produce([block.tobytes() for block in np.split(rows, 30)])
    assert work(kafka, 30, input={"format": "float32", "dimensions": 12}).counts["vectors"] == 3000
    assert_alerts_equal_scan(probe, at_least=5)


def test_start_latest_skips_the_backlog_once_only(kafka, probe):
    kafka, stream = changed(kafka, start="latest"), Stream()
    probe.create_input().produce(stream.values(100))
    with worker(kafka) as monitor:
        monitor.wait(lambda: monitor.logs)
    assert monitor.counts["messages"] == 0
    probe.produce(stream.values(7))
    assert work(kafka, 7).counts["messages"] == 7


def test_the_demo_goes_through_kafka(broker):
    arguments = ["demo", "--brokers", broker.address, "--rows", "3000", "--rate", "5000", "--listen", "127.0.0.1:0"]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "starting new models" in done.stderr
    assert "3,000" in done.stdout + done.stderr


HUNG = """
import sys, confluent_kafka
from stream_outliers.cli.signals import stop_on_signal
stop_on_signal(float(sys.argv[2]))
confluent_kafka.Producer({"bootstrap.servers": sys.argv[1], "log_level": 0}).list_topics(timeout=3600)
"""


@pytest.mark.parametrize(
    ("seconds", "signals", "codes"),
    [(0.1, [signal.SIGTERM], {1, -signal.SIGALRM}), (3600, [signal.SIGINT, signal.SIGTERM], {130, 143})],
)
def test_a_process_that_hangs_in_a_client_ends_when_its_time_is_up_or_at_a_second_signal(seconds, signals, codes):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(180)
        process = subprocess.Popen([sys.executable, "-c", HUNG, f"127.0.0.1:{mute.getsockname()[1]}", str(seconds)])
        try:
            with mute.accept()[0]:
                for number in signals:
                    process.send_signal(number)
                assert process.wait(180) in codes
        finally:
            process.kill()


def test_a_wrong_address_or_topic_is_one_line(kafka, driver, monkeypatch, closed_address):
    monkeypatch.setenv("STREAM_OUTLIERS_KAFKA_DRIVER", driver)
    monkeypatch.setattr("stream_outliers.cli.run.stop_on_signal", lambda _: threading.Event())
    for settings, words, patience in [
        (kafka, f"has no topic {kafka.topic}", "60"),
        (changed(kafka, brokers=closed_address), "check kafka.brokers", "0.6"),
        (changed(kafka, brokers=f"http://{closed_address}"), "HOST:PORT", "10"),
    ]:
        monkeypatch.setenv("STREAM_OUTLIERS_KAFKA_TIMEOUT_SECONDS", patience)
        result = cli(settings, "run", "--listen", "127.0.0.1:0")
        assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1 and words in result.stderr
