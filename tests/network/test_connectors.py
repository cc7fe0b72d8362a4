import tomllib
from datetime import datetime

import pytest

from stream_outliers.cli.injected_flows import goflow2_messages, story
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


def test_a_table_in_no_order_fails_and_says_to_sort_it(tmp_path):
    header, *lines = connector_file("flows").with_name("sample.csv").read_text().splitlines()
    (tmp_path / "flows.csv").write_text("\n".join([header, *lines[::2], *lines[1::2]]))
    result = cli("scan", "--connector", "flows", tmp_path / "flows.csv")
    assert result.exit_code == 1 and "sort the file by time" in result.stderr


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
