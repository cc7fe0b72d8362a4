"""Workers, commands and topics, as the tests drive them."""

from contextlib import suppress

import msgspec
from click.testing import CliRunner
from kafka import KafkaAdminClient
from kafka.errors import InvalidPartitionsError

from benchmarks.rig import compare, worker
from stream_outliers.cli.main import main

changed = msgspec.structs.replace


def work(kafka, messages, **tables):
    """Runs a worker until it has read this many messages, and returns its monitor."""
    with worker(kafka, **tables) as monitor:
        monitor.reaches(messages=messages)
    return monitor


def cli(kafka, *arguments):
    flags = ["--brokers", kafka.brokers, "--topic", kafka.topic] if kafka else []
    return CliRunner().invoke(main, ["--log-format", "text", *map(str, arguments), *flags], catch_exceptions=False)


def administer(kafka):
    return KafkaAdminClient(bootstrap_servers=kafka.brokers)


def grow(kafka, partitions):
    with administer(kafka) as admin, suppress(InvalidPartitionsError):
        admin.create_partitions({kafka.topic: partitions})


def assert_alerts_equal_scan(probe, at_least=1):
    alerts = probe.alerts()
    assert compare(alerts, probe.replayed()[0]) == {"lost": [], "invented": [], "altered": []}
    assert sum(event["type"] == "vector" for event in alerts) >= at_least
    return alerts
