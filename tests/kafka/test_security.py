"""TLS, logins and rights, on the broker's secured listeners."""

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from benchmarks.rig import Stream, wait_until, write_config
from stream_outliers.errors import UserError
from stream_outliers.kafka.cluster import Cluster
from stream_outliers.kafka.drivers import choose_driver
from stream_outliers.kafka.drivers.access import Access
from stream_outliers.kafka.drivers.base import Partition
from stream_outliers.kafka.settings import KafkaSettings
from tests.kafka.fixtures import KEY_PASSWORD, PASSWORD
from tests.kafka.harness import administer, changed, cli, work


@pytest.fixture
def secured(broker, kafka, driver):
    def settings(listener, **more):
        options = {"driver": driver, "ca_file": str(broker.certificates / "ca.pem")} | more
        return changed(kafka, brokers=broker.addresses[listener], **options)

    return settings


def test_every_way_in(broker, secured, probe, tmp_path, monkeypatch):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    monkeypatch.setenv("KEY_PASSWORD", KEY_PASSWORD)
    client = {"cert_file": str(broker.certificates / "client.pem"), "key_file": str(broker.certificates / "client.key")}
    login = {"username": "alice", "password": f"${{file:{tmp_path / 'password'}}}"}
    ways = [secured("TLS"), secured("MUTUAL", key_password="${env:KEY_PASSWORD}", **client)]
    ways += [secured("LOGIN", sasl=name, **login) for name in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")]
    log = Partition(probe.create_input().settings.topic, 0)
    for offset, settings in enumerate(ways):
        with Cluster(settings) as cluster:
            assert cluster.write(log, [(b"key", b"value")]) == offset


def test_every_way_to_be_turned_away_is_named_and_shows_no_secret(broker, secured, tmp_path, capfd):
    wrong = "wrong-horse-battery"
    by_name = broker.addresses["TLS"].replace("127.0.0.1", "localhost")
    for settings, words in [
        (secured("TLS", ca_file=None, tls=True), "not trusted"),
        (secured("TLS", ca_file=str(broker.certificates / "other-ca.pem")), "not trusted"),
        (changed(secured("TLS"), brokers=by_name), "not trusted"),
        (secured("TLS", ca_file=None), "TLS"),
        (secured("MUTUAL"), "client certificate"),
        (secured("LOGIN", sasl="PLAIN", username="alice", password=wrong), "refused the login"),
        (secured("LOGIN", sasl="SCRAM-SHA-512", username="alice", password=wrong), "refused the login"),
    ]:
        # A client may use up its time before it gives up, so it gets more only if it has not yet heard the cause.
        for patience in (0.6, 3, 15, 120):
            config = write_config(tmp_path / "config.toml", kafka=changed(settings, timeout_seconds=patience))
            result = cli(None, "--log-level", "debug", "check", config)
            assert result.exit_code == 1
            assert wrong not in result.output + "".join(capfd.readouterr()) + repr(settings)
            if words in result.stdout:
                break
        assert words in result.stdout


def test_each_missing_right_is_named_and_the_documented_ones_suffice(secured, kafka, probe):
    limited = secured("LOGIN", sasl="PLAIN", username="limited", password=PASSWORD)
    probe.create_input().produce(Stream().values(10))

    def grant(kind, name, *operations):
        resource = ResourcePattern(ResourceType[kind], name)
        acls = [ACL("User:limited", "*", ACLOperation[each], ACLPermissionType.ALLOW, resource) for each in operations]
        with administer(kafka) as admin:
            assert not admin.create_acls(acls)["failed"]

    def refusal():
        try:
            assert work(limited, 10).counts["checkpoints"] >= 1
        except UserError as error:
            return str(error)
        return ""

    def refused(words):  # a grant takes a moment to reach the broker
        wait_until(lambda: words in refusal(), words)

    refused("Describe on the topic")
    grant("TOPIC", kafka.topic, "DESCRIBE")
    refused(f"lacks the right Read on topic {kafka.topic}")
    grant("TOPIC", kafka.topic, "READ")
    grant("TOPIC", kafka.alerts, "WRITE")
    refused(f"create topic {kafka.alerts}; it takes the right Create")
    grant("TOPIC", kafka.alerts, "CREATE")
    refused(f"lacks the right DescribeConfigs on topic {kafka.alerts}")
    grant("TOPIC", kafka.alerts, "DESCRIBE_CONFIGS")
    grant("TOPIC", kafka.dead_letters, "CREATE", "WRITE", "DESCRIBE_CONFIGS")
    grant("TOPIC", kafka.state, "CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS")
    refused("the right Read on the group")
    grant("GROUP", kafka.group_id, "READ")
    wait_until(lambda: not refusal(), "the rights to suffice")


def test_client_settings_pass_through(kafka, probe, driver):
    log = Partition(probe.create_input().settings.topic, 0)
    with Cluster(changed(kafka, driver=driver, client={"compression.type": "gzip"})) as cluster:
        cluster.write(log, [(b"key", bytes(5_000_000))])  # past the broker's limit, unless it is compressed
    with pytest.raises(UserError, match=r"no.such.setting"):
        choose_driver(changed(kafka, driver=driver, client={"no.such.setting": 1})).admin()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"client": {"acks": 0}}, "may not set acks"),
        ({"sasl": "PLAIN", "username": "a"}, "needs kafka.username and kafka.password"),
        ({"username": "a", "password": "b"}, "needs kafka.sasl"),
        ({"password": "${env:NO_SUCH_VARIABLE}"}, "NO_SUCH_VARIABLE, which is not set"),
        ({"password": "${file:no-such-file}"}, "cannot be read"),
        ({"ca_file": __file__}, "not a readable PEM"),
        ({"cert_file": __file__}, "cannot load kafka.cert_file"),
        ({"brokers": "user:secret@host:9092"}, "HOST:PORT"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, words):
    with pytest.raises(UserError, match=words) as refusal:
        Access(KafkaSettings(**options))
    assert "secret" not in str(refusal.value)


def test_a_login_turns_tls_on_and_secrets_are_struck_from_a_client_s_words():
    access = Access(KafkaSettings(sasl="PLAIN", username="a", password="hunter2", client={"my.token": "abc123"}))
    assert access.protocol == "SASL_SSL"
    assert str(access.explain("bad hunter2\nabc123", "write")).endswith("bad *** ***")
