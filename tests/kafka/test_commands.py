"""`model` and `check`, and keyed input."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.rig import Stream, compare, write_config
from stream_outliers.cli.model import command as model_command
from stream_outliers.kafka.drivers.base import Record
from stream_outliers.kafka.settings import KafkaSettings
from tests.kafka.harness import assert_alerts_equal_scan, changed, cli, work, worker

BY_HOST = {"input": {"group_by": "host"}}


def shown(kafka, *flags):
    return [json.loads(line) for line in cli(kafka, "model", "show", *flags).stdout.splitlines()]


def test_commands_reach_a_running_worker_and_a_dump_repeats_them(kafka, probe, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAM_OUTLIERS_KAFKA_DRIVER", "kafka-python")  # for the commands: it connects sooner
    streams = {"a": Stream(seed=0), "b": Stream(seed=1)}
    probe.create_input(2)

    def produce(count):
        for number, (host, stream) in enumerate(streams.items()):
            probe.produce(stream.values(count, host=host), number)

    def model(*arguments):
        result = cli(kafka, "model", *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    produce(1500)
    with worker(kafka, **BY_HOST) as monitor:
        monitor.reaches(messages=3000)
        assert model("freeze").count("frozen") == 2
        assert model("thaw", "--key", "b").startswith("partition 1: the model was thawed")
        assert [(row["key"], row["frozen"], row["rows"]) for row in shown(kafka)] == [
            ("a", True, 1500),
            ("b", False, 1500),
        ]
        model("accept", "--key", "b")
        model("rollback", "--key", "a")
        model("export", tmp_path / "b.model", "--key", "b")
        model("import", tmp_path / "b.model", "--key", "c", "--partition", "0")
        model("reset", "--key", "b")
        assert [(row["key"], row["warmup"]) for row in shown(kafka)] == [("a", 1), ("c", 1), ("b", 0)]
        produce(500)
        monitor.reaches(messages=4000)

    for arguments, words in [
        (["freeze", "--key", "nobody"], "no model has the key 'nobody'"),
        (["freeze", "--partition", "2"], "no partition 2"),
        (["export", tmp_path / "none.model"], "several models"),
        (["import", tmp_path / "b.model", "--key", "d"], "--partition"),
        (["import", __file__, "--key", "a"], "not a stream-outliers"),
        (["show", "--group", "other"], "has no state"),
    ]:
        result = cli(kafka, "model", *arguments)
        assert result.exit_code == 1 and words in result.stderr
    assert not (tmp_path / "none.model").exists()

    dumps = [tmp_path / f"{number}.dump" for number in range(2)]
    for number, dump in enumerate(dumps):
        model("dump", dump, "--partition", number)
    scanned = [json.loads(line) for line in cli(None, "scan", *dumps).stdout.splitlines()]
    assert sum(event.get("kind") == "command" for event in scanned) == 7
    assert compare(probe.alerts(), scanned) == {"lost": [], "invented": [], "altered": []}


def test_production_starts_warm_from_a_scanned_history(kafka, probe, tmp_path):
    stream = Stream(features=200)  # a model of several chunks
    np.save(tmp_path / "history.npy", stream.rows(1500))
    assert cli(None, "scan", tmp_path / "history.npy", "--save-model", tmp_path / "m").exit_code == 0
    probe.create_input().produce(stream.values(100))
    assert "queued" in cli(kafka, "model", "import", tmp_path / "m").stdout
    assert work(kafka, 100).score_counts.sum() == 100
    assert_alerts_equal_scan(probe, at_least=0)


def test_check_finds_a_spread_key_and_rekeying_joins_it(kafka, probe, tmp_path):
    probe.create_input(3)
    for seed, host in enumerate("abcd"):
        values = Stream(seed=seed).values(900, host=host)
        for number in range(3):
            probe.produce(values[number::3], number)
    probe.produce([b"{broken"])
    config = write_config(tmp_path / "config.toml", **BY_HOST)

    result = cli(kafka, "check", config)
    assert result.exit_code == 1 and "key 'd' is spread over 3 partitions" in result.stdout
    assert "vectors of up to 12 features" in result.stdout and "1 of 600 would be dead letters" in result.stdout
    assert "will be created" in result.stdout and probe.describe(kafka.state) is None

    kafka = probe.settings = changed(kafka, rekey=True)
    assert work(kafka, 3601, **BY_HOST).counts["rekeyed_messages"] == 3601
    for log in probe.partitions(kafka.log):  # as a replay after a crash would
        for messages in list(probe.read(log)):
            again = [Record(*pair, log.number) for pair in zip(messages.keys, messages.values, strict=True)]
            probe.new_producer().send(log.topic, again).wait(30)
    assert work(kafka, 3601, **BY_HOST).counts["duplicates"] == 3601
    assert sorted((row["key"], row["rows"]) for row in shown(kafka)) == [(host, 900) for host in "abcd"]
    assert len(probe.values(kafka.dead_letters)) == 1
    assert_alerts_equal_scan(probe)
    result = cli(kafka, "check", write_config(config, kafka=kafka, **BY_HOST))
    assert result.exit_code == 0 and "saved state: 4 models" in result.stdout


@pytest.mark.parametrize(
    ("role", "partitions", "settings", "words"),
    [
        ("state", 1, {"cleanup.policy": "compact"}, "needs 10"),
        ("state", 10, {"cleanup.policy": "delete"}, "loses models"),
        ("state", 10, {"cleanup.policy": "compact", "max.message.bytes": "100000"}, "needs 524288"),
        ("alerts", 1, {"max.message.bytes": "100"}, "max.message.bytes=100, and needs 4096"),
    ],
)
def test_an_unfit_topic_is_named(kafka, probe, role, partitions, settings, words):
    probe.admin.create(getattr(kafka, role), partitions, settings)
    probe.create_input()
    result = cli(kafka, "check")
    assert result.exit_code == 1 and words in result.stdout


def test_send_keeps_each_key_on_one_partition(kafka, probe, tmp_path):
    probe.create_input(3)
    (tmp_path / "rows.csv").write_text("host,x,y\n" + "".join(f"h{at % 5},{at},1\n" for at in range(50)))
    config = write_config(tmp_path / "config.toml", **BY_HOST)
    assert cli(kafka, "send", tmp_path / "rows.csv", "--config", config, "--rate", "1000").exit_code == 0
    rows = [json.loads(value) for value in probe.values(kafka.topic)]
    assert [row["x"] for row in rows if row["host"] == "h2"] == list(range(2, 50, 5))
    assert cli(kafka, "check", config).exit_code == 0


def test_the_manual_names_every_setting_and_command():
    manual = (Path(__file__).parents[2] / "docs" / "kafka.md").read_text()
    names = {*KafkaSettings.__struct_fields__, *model_command.commands}
    assert names <= set(re.findall(r"`(\w+)[` ]", manual))
