import gzip

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_outliers.cli.settings import connector_file
from stream_outliers.errors import UserError
from stream_outliers.features.records import Records
from stream_outliers.formats.choice import make_decoder
from stream_outliers.formats.sending import file_messages
from tests.network.harness import cut, decode, messages, read, rows, settings

T = 1_767_225_600
FLOW = {"end": T, "src_addr": "10.0.0.1", "dst_addr": "2001:db8::2", "bytes": 100, "packets": 2}
CONN = {"ts": T, "id.orig_h": "10.0.0.1", "id.orig_p": 5, "id.resp_h": "10.0.0.2", "id.resp_p": 22, "proto": "tcp"}


def sample(connector, name):
    return connector_file(connector).with_name(name)


def one(connector, value, **flags):
    produced = decode(connector, [value], **flags)
    assert produced.rejects == []
    (row,) = rows(produced.runs[0])
    return row


def test_real_collectors_agree_on_the_same_datagrams():
    """They were sent 821 flows of 12,235,549 bytes, sampled one in ten. Only nfdump had scaled them."""
    as_json, as_protobuf = (rows(read("goflow2", sample("goflow2", f"sample.{end}.gz"))) for end in ("jsonl", "bin"))
    nfdump = rows(read("nfdump", sample("nfdump", "sample.csv.gz")))

    def essence(flows, *rounded):
        return sorted([value for name, value in flow.items() if name not in rounded] for flow in flows)

    assert essence(as_json) == essence(as_protobuf)
    assert essence(as_json, "time", "seconds") == essence(nfdump, "time", "seconds")
    assert (len(as_json), sum(flow["bytes"] for flow in as_json)) == (821, 122_355_490)
    pmacct = rows(read("pmacct", sample("pmacct", "sample.jsonl.gz")))
    assert essence(as_json, "time", "seconds") == essence(pmacct, "time", "seconds")


def test_zeek_gives_the_same_flows_as_tsv_and_as_json():
    tsv, as_json = (rows(read("zeek", sample("zeek", f"sample.{end}.gz"))) for end in ("log", "jsonl"))
    assert tsv == as_json and len(tsv) == 874


@pytest.mark.parametrize(
    ("connector", "name"), [("zeek", "sample.log.gz"), ("nfdump", "sample.csv.gz"), ("goflow2", "sample.bin.gz")]
)
def test_a_file_gives_the_same_flows_through_send(connector, name):
    path = sample(connector, name)
    values = [value for batch in file_messages(path, settings(connector).input) for value in batch]
    assert rows(decode(connector, values).runs[0]) == rows(read(connector, path))


@pytest.mark.parametrize(("connector", "name"), [("zeek", "sample.log.gz"), ("nfdump", "sample.csv.gz")])
def test_lines_piped_into_a_topic_are_read_by_their_header_across_restarts(connector, name):
    own, state, runs = settings(connector), b"", []
    lines = gzip.decompress(sample(connector, name).read_bytes()).splitlines()
    for batch in cut(messages(lines), [1, 9, 400, len(lines) - 1]):
        decoder = make_decoder(own.input, own.limits, state)
        produced, state = decoder.decode(batch), decoder.to_bytes()
        assert produced.rejects == []
        runs += produced.runs
    assert rows(Records.concatenate(runs)) == rows(read(connector, sample(connector, name)))


def test_the_real_zeek_log_is_read_whole(data_dir):
    assert len(read("zeek", data_dir / "network/raw/iot23-34-1.conn.log.gz")) == 23_145


@pytest.mark.parametrize(
    "text",
    [
        "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
        "2026-01-01 00:00:00.000,2.500,6,10.0.0.1,5,10.0.0.2,22,3,180,1\n",
        "cnt,af,firstSeen,lastSeen,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes\n"
        f"1,2,{T}000,{T + 2}500,6,10.0.0.1,5,10.0.0.2,22,3,180\n",
        "ts,td,sa,da,sp,dp,pr,ipkt,ibyt\r\n2026-01-01 00:00:00,   2.500,  10.0.0.1,  10.0.0.2,  5, 22,TCP  , 3, 180\r\n"
        "Summary\r\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\r\n1,180,3,0,0,0\r\n",
        "edge-1\n\nTS;TD;SA;DA;SP;DP;PR;IPKT;IBYT\n2026-01-01 00:00:00;2,500;10.0.0.1;10.0.0.2;5;22;TCP;3;180\n",
    ],
)
def test_each_layout_of_nfdump_gives_the_same_flow(tmp_path, text):
    (tmp_path / "flows.csv").write_text(text)
    expected = one("zeek", CONN | {"duration": 2.5, "orig_ip_bytes": 180, "orig_bytes": 60, "orig_pkts": 3})
    assert rows(read("nfdump", tmp_path / "flows.csv")) == [expected]
    assert (expected["time"], expected["seconds"], expected["bytes"]) == (T + 2.5, 2.5, 180)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "flows.csv").write_text(f"End;Src Addr;Bytes;Packets\n{T};10.0.0.1;5.350;2\n{T};10.0.0.1;2.000;2\n")
    flows = rows(read("flows", tmp_path / "flows.csv"))
    assert [(flow["bytes"], flow["src_low"] % 2**32) for flow in flows] == [(5350, 0x0A000001), (2000, 0x0A000001)]


def test_a_table_is_the_same_in_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(sample("flows", "sample.csv")), tmp_path / "flows.parquet")
    assert rows(read("flows", tmp_path / "flows.parquet")) == rows(read("flows", sample("flows", "sample.csv")))


@pytest.mark.parametrize(
    "record",
    [
        {"conn": CONN},
        {name.replace(".", "_"): value for name, value in CONN.items()},
        {"ts": "2026-01-01T00:00:00Z", "proto": "tcp", "id": {name[3:]: CONN[name] for name in CONN if "." in name}},
        [CONN | {"ts": T * 1000}],
    ],
)
def test_zeek_records_as_shippers_rewrite_them(record):
    assert one("zeek", record) == one("zeek", CONN)


@pytest.mark.parametrize(
    "stamp", ["2026-01-01 01:00:00", "2025-12-31T19:00:00-05:00", "2026-01-01T00:00:00Z", f"{T}.0"]
)
def test_only_a_time_with_no_zone_is_local(stamp):
    record = {"stamp_inserted": stamp, "timestamp_end": "0000-00-00 00:00:00.000000", "bytes": 1}
    assert one("pmacct", record, input__flows__timezone="Europe/Berlin")["time"] == T


def test_pmacct_packs_records_and_markers_into_one_message():
    packed = b'{"event_type": "purge_init"}\n{"bytes": 1}\n{"bytes": 2, "tcp_flags": ["SYN"]}\n'
    produced = decode("pmacct", [packed, {"event_type": "purge_close"}])
    assert ([row["bytes"] for row in rows(produced.runs[0])], produced.rejects) == ([1, 2], [])


@pytest.mark.parametrize(("rate", "default", "scaled"), [(0, 1, 100), (0, 8, 800), (1, 8, 100), (50, 8, 5000)])
def test_sampling_scales_bytes_and_packets_once(rate, default, scaled):
    row = one("goflow2", FLOW | {"sampling_rate": rate}, input__flows__default_sampling_rate=default)
    assert (row["bytes"], row["packets"], row["flows"]) == (scaled, scaled / 50, 1)


def test_icmp_has_no_ports():
    assert one("flows", FLOW | {"protocol": "IPv6-ICMP", "dst_port": "8.0"})["dst_port"] == -1


@pytest.mark.parametrize(
    ("value", "reason", "detail"),
    [
        (FLOW | {"src_addr": "10.0.0.256"}, "malformed", "'10.0.0.256' in 'src_addr' is not an IP address"),
        (FLOW | {"bytes": -1}, "not_numeric", "in 'bytes' is not a number from 0"),
        (FLOW | {"bytes": "many"}, "not_numeric", "'many'"),
        (FLOW | {"packets": True}, "malformed", "packets"),
        (FLOW | {"src_port": 65536}, "not_numeric", "0 to 65535"),
        (FLOW | {"time_flow_end_ns": "soon"}, "bad_time", "'soon'"),
        ({"cpu": 1}, "malformed", "this is no flow"),
        (b'{"bytes": 1', "malformed", "truncated"),
        (b"\x52\x08\x02", "malformed", "protobuf"),
        (b"[" * 5000, "too_deep", "nested"),
    ],
)
def test_a_bad_record_is_rejected_and_its_neighbours_are_kept(value, reason, detail):
    produced = decode("goflow2", [FLOW, value, FLOW])
    assert [(reject.offset, reject.reason) for reject in produced.rejects] == [(1, reason)]
    assert detail in produced.rejects[0].detail
    assert produced.runs[0].offsets.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "when,who,bytes\n1,10.0.0.1,5\n",
            "has none of start, end, time, timestamp: its columns are 'when, who, bytes'",
        ),
        ("end,bytes\n46023.5,5\n", "a spreadsheet's day numbers"),
        ("end,src_addr,bytes\n1,10.0.0.1,5\n2,gateway,5\n", "data row 2: 'gateway' in 'src_addr' is not an IP address"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "flows.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read("flows", tmp_path / "flows.csv")


CELLS = st.one_of(
    st.none(), st.integers(-1, 2**70), st.floats(0, 1e19), st.sampled_from(["", "7", "::1", "x", "1.2.3.4"])
)
RECORDS = st.dictionaries(st.sampled_from([*FLOW, "start", "duration", "protocol", "dst_port"]), CELLS)


@given(st.lists(RECORDS | st.binary(max_size=20), min_size=1, max_size=5))
def test_a_message_reads_the_same_alone_and_among_any_others(values):
    def outcome(produced):
        flows = [str(row) for run in produced.runs for row in rows(run)]
        return flows, [reject.reason for reject in sorted(produced.rejects, key=lambda reject: reject.offset)]

    alone = [outcome(decode("flows", [value])) for value in values]
    assert list(outcome(decode("flows", values))) == [list(np.concatenate(parts)) for parts in zip(*alone, strict=True)]
