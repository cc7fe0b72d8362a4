import json
import subprocess
import sys
import tomllib
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from stream_outliers.cli.injected_flows import START, Incident, background, goflow2_messages, inject, story
from stream_outliers.cli.settings import connector_file, connectors, load_config
from tests.network.harness import cli, opened

NAMES = ("goflow2", "pmacct", "zeek", "nfdump", "flows")
SAMPLES = [path for name in NAMES for path in sorted(connector_file(name).parent.glob("sample*"))]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_each_sample_gives_an_episode_that_names_its_injected_flood(path):
    episode = opened(cli("scan", "--connector", path.parent.name, path).stdout)[-1]
    assert set(episode["details"]["addresses"][:2]) == {"203.0.113.10", "10.0.1.2"}
    assert episode["details"]["ports"][0] == 27015


def test_each_kind_of_incident_opens_its_own_episode_within_two_windows(tmp_path):
    traffic, incidents = story(per_minute=40)
    (tmp_path / "flows.jsonl").write_bytes(b"\n".join(goflow2_messages(traffic)))
    output = cli("scan", "--connector", "goflow2", tmp_path / "flows.jsonl").stdout
    episodes = {datetime.fromisoformat(episode["time"]).timestamp(): episode for episode in opened(output)}
    for incident in incidents:
        episode = episodes.get(incident.start) or episodes[incident.start + 60]
        named = " ".join(part["feature"] for part in episode["features"][:3])
        assert incident.kind == "outage" or f"_addr={incident.culprit} " in named
    assert len(episodes) <= len(incidents) + 1
    assert "#" not in output  # no hash bucket


@pytest.fixture(scope="module")
def office():
    return background(320, 30)


def scan(folder, *files, options=()):
    for number, lines in enumerate(files):
        (folder / f"{number}.jsonl").write_bytes(b"\n".join(lines))
    return cli("scan", "--connector", "goflow2", *options, *(folder / f"{n}.jsonl" for n in range(len(files))))


def test_an_attack_during_another_opens_its_own_episode(tmp_path, office):
    first = Incident("udp flood", START + 60 * 290, 20, 3000, "10.0.1.2", "203.0.113.10")
    second = Incident("port scan", START + 60 * 296, 5, 1000, "10.0.1.3", "203.0.113.11")
    events = map(json.loads, scan(tmp_path, goflow2_messages(inject(office, [first, second]))).stdout.splitlines())
    _, superseded, opening, closing = (event for event in events if event["type"] == "episode")
    assert superseded["reason"] == "superseded" and second.outside not in json.dumps(superseded)
    assert (opening["start_row"], opening["end_row"]) == (superseded["end_row"] + 1, superseded["end_row"] + 2)
    assert datetime.fromisoformat(opening["start"]).timestamp() == second.start
    assert second.outside in opening["details"]["addresses"][:2] and closing["episode"] == opening["episode"]


def test_an_outage_of_a_quiet_network_is_an_episode(tmp_path):
    outage = Incident("outage", START + 60 * 300, 5, 0, "", "")
    (episode,) = opened(scan(tmp_path, goflow2_messages(inject(background(320, 12), [outage]))).stdout)
    assert 0 <= datetime.fromisoformat(episode["time"]).timestamp() - outage.start <= 60


def test_a_scanner_that_moves_from_host_to_host_pages_once(tmp_path, office):
    scans = [Incident("port scan", START + 60 * (290 + 3 * n), 3, 300, f"10.0.9.{n}", "203.0.113.11") for n in range(6)]
    assert len(opened(scan(tmp_path, goflow2_messages(inject(office, scans))).stdout)) == 1


def test_files_in_any_order_give_the_sorted_ones_result(tmp_path, office, monkeypatch):
    def scores(*files):
        result = scan(tmp_path, *files, options=["--all"])
        events = [event for event in map(json.loads, result.stdout.splitlines()) if event["type"] == "vector"]
        return [(event["time"], event["score"]) for event in events], result.stderr

    monkeypatch.setattr("stream_outliers.formats.flow_order._SORTED_AT_ONCE", 1024)
    lines = goflow2_messages(office)
    shuffled = [lines[row] for row in np.random.default_rng(0).permutation(len(lines))]
    clean, said = scores(lines)
    assert clean[-1][1] > 0 and "sorted" not in said
    assert scores(lines[5000:], lines[:5000])[0] == clean
    # A time that has lost a digit lies in 1975.
    broken = [b'{"time_flow_end_ns":%d,"bytes":1}' % (START * 10**8 + n * 10**9) for n in range(300)]
    for place, line in enumerate([*broken, b'{"bytes":1}']):
        shuffled.insert(10 * place + 4, line)
    found, said = scores(shuffled[:4000], shuffled[4000:])
    assert found == clean
    assert "300 with a time far from the rest" in said and "0.jsonl, line 3005 is skipped" in said


def test_the_hours_before_a_capture_are_not_learned_from_a_long_first_flow(tmp_path, office):
    long = b'{"time_flow_start_ns":%d,"time_flow_end_ns":%d,"bytes":9000}' % ((START - 3 * 3600) * 10**9, START * 10**9)
    events = scan(tmp_path, [long, *goflow2_messages(office)], options=["--all"]).stdout
    assert datetime.fromisoformat(json.loads(events.splitlines()[0])["time"]).timestamp() == START
    assert opened(events) == [] and "starved" not in events


def test_a_short_capture_that_begins_late_in_a_minute_raises_nothing(tmp_path):
    traffic = background(100, 100)
    lines = goflow2_messages(traffic.filter(traffic["end"].to_numpy() > START + 57))
    assert opened(scan(tmp_path, lines).stdout) == []


def test_a_pipe_in_no_order_fails_and_says_to_give_a_file():
    header, *lines = connector_file("flows").with_name("sample.csv").read_text().splitlines()
    command = [Path(sys.executable).with_name("stream-outliers"), "scan", "--connector", "flows", "-"]
    text = "\n".join([header, *lines[::2], *lines[1::2]])
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 1 and "give a file rather than a pipe" in result.stderr


@pytest.mark.parametrize("name", connectors())
def test_init_writes_what_the_connector_runs_on(tmp_path, name):
    (tmp_path / "own.toml").write_text(cli("init", name).stdout)
    assert load_config(tmp_path / "own.toml") == load_config(connector=name)
    assert f"{name} " in cli("init").stdout


def test_init_fills_in_the_broker_and_overwrites_nothing(tmp_path):
    arguments = ("init", "zeek", "--brokers", 'a:1,"b\\:2', "--topic", "conn", "-o", tmp_path / "zeek.toml")
    assert cli(*arguments).exit_code == 0
    kafka = tomllib.loads((tmp_path / "zeek.toml").read_text())["kafka"]
    assert (kafka["brokers"], kafka["topic"]) == ('a:1,"b\\:2', "conn")
    assert cli(*arguments).exit_code == 1


def test_an_unknown_connector_is_refused_with_the_choices():
    result = cli("init", "netflow")
    assert result.exit_code == 1 and "goflow2" in result.stderr
