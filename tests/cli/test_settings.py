from pathlib import Path

import pytest

from stream_outliers.cli.settings import load_config, setting_types
from stream_outliers.errors import UserError
from stream_outliers.pipeline.settings import PipelineSettings


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None):
        (tmp_path / "c.toml").write_text(text)
        return load_config(tmp_path / "c.toml", flags)

    return load


def test_flags_override_variables_which_override_the_file(load, monkeypatch):
    monkeypatch.setenv("STREAM_OUTLIERS_KAFKA_TOPIC", "variable")
    monkeypatch.setenv("STREAM_OUTLIERS_KAFKA_GROUP", "variable")
    config = load(
        '\ufeff[kafka]\nbrokers="file:1"\ntopic="file"\ngroup="file"', {"kafka.group": "flag", "kafka.topic": None}
    )
    assert (config.kafka.brokers, config.kafka.topic, config.kafka.group) == ("file:1", "variable", "flag")


def test_variables_take_the_type_of_their_key(load, monkeypatch):
    variables = {
        "DETECTOR_FALSE_ALARM_RATE": "1e-2",
        "KAFKA_PASSWORD": "1234",
        "KAFKA_TLS": "false",
        "INPUT_IGNORE": "a, b",
        "ALERTS_RULES": '[{match = "a", direction = "up"}]',
        "SERVICE_HOST": "set by Kubernetes",
        "PORT_9464_TCP_ADDR": "set by Kubernetes",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"STREAM_OUTLIERS_{name}", value)
    config = load("")
    assert (config.detector.false_alarm_rate, config.kafka.password, config.kafka.tls) == (0.01, "1234", False)
    assert (config.input.ignore, config.alerts.rules[0].direction) == (("a", "b"), "up")
    assert type(config.pipeline) is PipelineSettings and config.pipeline.input == config.input


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[kafka]\nbroker='s3cret'", "unknown setting kafka.broker; did you mean kafka.brokers?"),
        ("topic='s3cret'", "unknown setting topic; did you mean kafka.topic?"),
        ("[detecter]", "unknown setting detecter; did you mean detector?"),
        ("[[alerts.rules]]\ndirektion=1", "alerts.rules[0].direktion; did you mean alerts.rules[].direction?"),
        ("[kafka]\nsasl='s3cret'", "bad setting kafka.sasl: choose from: PLAIN"),
        ("[limits]\nkeys='s3cret'", "bad setting limits.keys: expected `int`"),
        ("[input]\ngroup_by='a'\ngroup_by_message_key=true", "not both"),
        ("[kafka]\npassword=s3cret", "is not valid TOML: Invalid value (at line 2"),
    ],
)
def test_an_error_names_the_key_and_the_mend_but_never_the_value(load, text, message):
    with pytest.raises(UserError) as error:
        load(text)
    assert message in str(error.value) and "s3cret" not in str(error.value)


def test_an_unknown_variable_is_an_error(monkeypatch):
    monkeypatch.setenv("STREAM_OUTLIERS_BROKERS", "x")
    with pytest.raises(UserError, match="did you mean STREAM_OUTLIERS_KAFKA_BROKERS"):
        load_config()


def test_every_setting_is_in_the_docs():
    docs = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    keys = [key for key in setting_types() if "." in key]
    assert [key for key in keys if f"`{key}`" not in docs and f"`{key.rpartition('.')[2]}`" not in docs] == []
