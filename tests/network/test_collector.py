"""The connectors in the daemon, on the real broker."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import msgspec
import pytest

from benchmarks.rig import Probe, wait_until, worker
from stream_outliers.cli.injected_flows import START, Incident, background, goflow2_messages, inject
from stream_outliers.cli.settings import connector_file
from tests.network.harness import cli, opened, settings
from tests.network.netflow import datagrams

pytestmark = pytest.mark.xdist_group("kafka")

REFLECTION = Incident("reflection", START + 60 * 90, 3, 5e6, "10.0.1.2", "")


@contextmanager
def daemon(kafka, connector):
    kafka = msgspec.structs.replace(kafka, rekey=True, session_seconds=60, timeout_seconds=60)  # outlast a stall
    with worker(kafka, **msgspec.to_builtins(settings(connector, detector__warmup=64))) as monitor:
        yield monitor


def names_the_reflection(probe):
    episodes = opened(probe.alerts())
    return any(
        (own["details"]["addresses"][:1], own["details"]["ports"][:1]) == (["10.0.1.2"], [123]) for own in episodes
    )


def collect(flows, folder, kafka):
    """Runs nfacctd on the connector's own nfacctd.conf, but for its addresses and its timing.

    Hours of flows pass in a second here, so two purges could overtake each other. There is one, as it stops.
    """
    program = shutil.which("nfacctd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("pmacct is not installed")
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    text, log = connector_file("pmacct").with_name("nfacctd.conf").read_text(), folder / "nfacctd.log"
    own = {"nfacctd_port": address[1], "kafka_broker_port": kafka.brokers.rpartition(":")[2]}
    for key, value in (own | {"kafka_topic": kafka.topic, "kafka_refresh_time": 3600}).items():
        text = re.sub(f"(?m)^{key}:.*", f"{key}: {value}", text)
    (folder / "nfacctd.conf").write_text(f"{text}nfacctd_ip: 127.0.0.1\ndebug: true\ndebug_internal_msg: true\n")
    with log.open("w") as stderr:
        process = subprocess.Popen([program, "-f", folder / "nfacctd.conf"], stderr=stderr, start_new_session=True)

    def logged(words):
        return log.read_text().count(words)

    try:
        wait_until(lambda: logged("waiting for NetFlow"), "nfacctd")
        sent = 0
        with socket.socket(type=socket.SOCK_DGRAM) as exporter:
            for datagram in datagrams(flows, sampling_rate=10):
                exporter.sendto(datagram, address)
                sent += int.from_bytes(datagram[2:4])
                wait_until(lambda n=sent: logged("buffer released") >= n, "UDP's receiver", pause=0.002)
            # The Kafka plugin sleeps through flows that came as it started, until another wakes it.
            (again,) = datagrams(flows[:1], sampling_rate=10)
            wait_until(lambda: exporter.sendto(again, address) and logged("buffer received") >= sent, "the plugin")
        process.send_signal(signal.SIGINT)
        process.wait(90)
        return sent
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_netflow_through_pmacct_and_kafka_gives_an_episode_that_names_the_victim(kafka, probe, tmp_path):
    probe.create_input()
    with daemon(kafka, "pmacct") as monitor:
        sent = collect(inject(background(105, 20), [REFLECTION]), tmp_path, kafka)
        monitor.reaches(flows=sent, vectors=95)
    assert names_the_reflection(probe)
    assert not monitor.counts.get("rejects") and not monitor.counts.get("late_records")


def test_a_backlog_over_three_partitions_loses_no_flow(kafka, probe):
    values = goflow2_messages(inject(background(105, 20), [REFLECTION]))
    probe.create_input(3)
    for first in range(0, len(values), 21):  # as a collector spreads them, in order of time
        probe.produce(values[first : first + 21], partition=first // 21 % 3)
    with daemon(kafka, "goflow2") as monitor:
        monitor.reaches(flows=len(values))
    assert not monitor.counts.get("late_records")
    assert names_the_reflection(probe)


@pytest.mark.parametrize(
    ("connector", "sample"), [("goflow2", "sample.bin.gz"), ("zeek", "sample.log.gz"), ("nfdump", "sample.csv.gz")]
)
def test_a_sample_that_is_sent_gives_its_episode(kafka, tmp_path, connector, sample):
    config = tmp_path / "own.toml"
    cli("init", connector, "--brokers", kafka.brokers, "--topic", kafka.topic, "-o", config)
    assert cli("send", "--config", config, connector_file(connector).with_name(sample)).exit_code == 0
    with daemon(kafka, connector) as monitor:
        monitor.reaches(vectors=90)
    with Probe(kafka) as probe:
        assert any("203.0.113.10" in episode["details"]["addresses"] for episode in opened(probe.alerts()))
