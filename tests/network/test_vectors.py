import math

import msgspec
import numpy as np
import pytest

from stream_outliers.cli.injected_flows import START, Incident, background, goflow2_messages, inject
from stream_outliers.errors import UserError
from stream_outliers.features.flow_settings import FlowSettings
from stream_outliers.features.flows import EMPTY_SCORED, FlowVectors
from stream_outliers.features.records import Records
from stream_outliers.features.window_settings import WindowSettings
from stream_outliers.pipeline.pipeline import Pipeline
from tests.network.harness import cut, decode, messages, settings

WINDOWS = WindowSettings(lateness_seconds=180, idle_seconds=1)


def flow(end, **fields):
    ends = {"src_addr": "10.0.0.1", "dst_addr": "10.0.0.2", "src_port": 5, "dst_port": 80, "protocol": "tcp"}
    return ends | {"end": START + end, "bytes": 0, "packets": 1} | fields


def steady(minutes, first=0):
    return [flow(second) for second in range(60 * first, 60 * minutes, 10)]


class Run:
    def __init__(self, flows, connector="flows", **options):
        self.stage = FlowVectors(FlowSettings(**options), WINDOWS)
        records = decode(connector, flows).runs[0]
        records.stamps = records.times
        self.produced = self.stage.process(records)
        self.state = self.stage.to_bytes()
        runs = self.produced.runs + self.stage.idle(math.inf, records.take(slice(1))).runs
        self.vectors, self.names = Records.concatenate(runs), runs[0].names

    def __getitem__(self, name):
        return [row[self.names.index(name)] for row in self.vectors.table["features"].to_pylist()]

    def named(self, window):
        return [part.feature for part in self.stage.explain(self.vectors, window, []).features]


def by_end(flows):
    return sorted(flows, key=lambda own: own["end"])


def test_a_long_flow_is_spread_over_its_duration():
    run = Run(by_end([*steady(10), flow(330, duration=150, bytes=1500)]))
    assert run["bytes"] == pytest.approx([0, 0, 0, 600, 600, 300, 0, 0, 0])


def test_flows_in_the_order_of_their_starts_give_the_same_windows():
    long = [
        flow(second + length, duration=length, bytes=length) for second, length in enumerate(range(0, 600, 20), 300)
    ]
    by_start = Run(sorted(steady(20) + long, key=lambda own: own["end"] - own.get("duration", 0)))
    assert not by_start.produced.counts["late_records"]
    assert by_start["bytes"][6] == pytest.approx(sum(min(max(own["end"] - START - 360, 0), 60) for own in long))
    assert sum(by_start["bytes"]) == pytest.approx(sum(own["bytes"] for own in long))


def test_the_part_of_a_flow_that_falls_in_closed_windows_is_counted_and_makes_no_spike():
    run = Run(by_end([*steady(20), flow(900, duration=600, bytes=6000)]))
    assert max(run["bytes"]) == pytest.approx(600)
    assert sum(run["bytes"]) + run.produced.counts["late_flow_bytes"] == pytest.approx(6000)


def test_a_window_in_which_no_flow_ends_still_gets_its_part():
    run = Run([*steady(5), flow(365, duration=65, bytes=650), *steady(12, first=7)])
    assert run["bytes"][4:8] == pytest.approx([0, 600, 50, 0])


def test_a_reply_is_a_flow_in_the_other_direction():
    conn = {"id.orig_h": "10.0.0.1", "id.resp_h": "10.0.0.2", "id.orig_p": 5, "id.resp_p": 80, "orig_ip_bytes": 10}
    flows = [conn | {"ts": START + second, "resp_ip_bytes": 9000 * (second == 300)} for second in range(0, 600, 10)]
    assert set(Run(flows, "zeek").named(5)[:2]) == {"src_addr=10.0.0.2 bytes", "dst_addr=10.0.0.1 bytes"}


def test_entropy_and_distinct_counts_are_right():
    run = Run([flow(second, dst_port=1000 + second % 16) for second in range(640)])
    assert run["src_port entropy of flows"][0] == 0
    assert run["dst_port entropy of flows"][0] == pytest.approx(4, abs=0.02)
    assert run["distinct dst_port"][0] == pytest.approx(16, abs=0.1)


@pytest.mark.parametrize(
    ("address", "options", "name"),
    [
        ("2001:DB8:0::7", {}, "2001:db8::7"),
        ("2001:db8::7", {"ipv6_prefix": 48, "ipv4_prefix": 8}, "2001:db8::/48"),
        ("::ffff:192.0.2.7", {"ipv4_prefix": 24, "ipv6_prefix": 48}, "192.0.2.0/24"),
        (64500, {"ipv4_prefix": 24, "ipv6_prefix": 48}, "64500"),
    ],
)
def test_the_changed_address_is_named_and_not_the_busiest(address, options, name):
    busy = [own | {"bytes": 10_000} for own in steady(50)]
    run = Run(by_end([*busy, flow(2400, src_addr=address, bytes=20_000, packets=0, flows=1)]), **options)
    assert run.named(40)[0] == f"src_addr={name} bytes"
    assert run.named(39) == []


def test_a_new_host_surges_and_a_busy_one_that_sends_as_much_more_does_not():
    def surge(address):
        usual = [flow(second) for second in range(0, 3000, 2)]
        return Run(by_end(usual + [flow(2410, src_addr=address)] * 30))["src_addr surge of flows"]

    assert surge("10.0.0.9")[40] == pytest.approx((30 / (3 + 2)) ** 2)
    assert max(surge("10.0.0.1")) < 1


def test_a_host_that_stops_is_named():
    other = [own | {"src_addr": "10.0.0.9"} for own in steady(40)]
    assert "src_addr=10.0.0.9 packets" in Run(by_end(steady(50) + other)).named(41)


def test_width_and_state_do_not_grow_with_the_addresses_and_the_victim_is_still_found():
    def crowd(count):
        return Run([*steady(5), *(flow(310, src_addr=n + 1, dst_addr="10.0.0.3") for n in range(count)), flow(360)])

    few, many = crowd(2 * 4096), crowd(10 * 4096)
    assert many.names == few.names and len(many.state) < 1.05 * len(few.state)
    assert many.named(5)[0].startswith("dst_addr=10.0.0.3 ")


def test_an_outage_gives_empty_vectors_for_a_while_and_then_a_notice():
    run = Run(steady(10) + steady(1010, first=1000))
    assert run["flows"] == [6] * 10 + [0] * EMPTY_SCORED + [6] * 9
    assert [note.kind for note in run.produced.notes] == ["starved"]
    assert run.produced.counts["empty_windows"] == 990


def test_stored_state_refuses_other_buckets():
    with pytest.raises(UserError, match=r"\[flows\] settings"):
        FlowVectors(FlowSettings(buckets=4), WINDOWS, Run(steady(3)).state)


def test_events_are_the_same_however_the_log_is_cut_and_restarted():
    scan = Incident("host sweep", START + 60 * 90, 3, 5000, "10.0.1.2", "203.0.113.10")
    log = messages(goflow2_messages(inject(background(110, 20), [scan])))

    def events(cuts):
        pipeline, found = Pipeline(settings("goflow2", detector__warmup=64), "flows"), []
        for batch in cut(log, cuts):
            found += pipeline.feed(batch).events
            pipeline = Pipeline.restore(pipeline.snapshot(everything=True).parts)
        return msgspec.to_builtins(found + pipeline.finish().events)

    whole = events([])
    assert any(event["type"] == "episode" for event in whole)
    assert events([*np.random.default_rng(0).integers(len(log), size=15).tolist(), len(log) - 250]) == whole
