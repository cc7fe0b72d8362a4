"""The files under deploy/, each checked by its own tool where one installs, and against the code."""

import re
import subprocess

import kubernetes_validate
import yaml

from stream_outliers.cli.main import main
from stream_outliers.cli.settings import load_config
from stream_outliers.cli.stories.metrics import story
from stream_outliers.web.monitor import Monitor
from tests.web.tools import ROOT, program, scrape

DEPLOY = ROOT / "deploy"


def read(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def passes(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_is_a_command(name, *arguments):
    main.get_command(None, name).make_context(name, list(arguments))


def test_the_rules_pass_their_cases():
    passes(program("promtool"), "test", "rules", DEPLOY / "prometheus" / "rules.test.yml")


def test_every_rule_has_a_severity_a_case_and_a_runbook_entry():
    rules = [rule for group in read("prometheus/rules.yml")["groups"] for rule in group["rules"]]
    cases, runbook = (DEPLOY / "prometheus" / "rules.test.yml").read_text(), (ROOT / "docs" / "runbook.md").read_text()
    entries = dict(re.findall(r"^## (StreamOutliers\w+)\n\n\*\*(\w+)", runbook, re.MULTILINE))
    assert {rule["alert"]: rule["labels"]["severity"].capitalize() for rule in rules} == entries
    for rule in rules:
        assert f'alertname="{rule["alert"]}"' in cases
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_the_rules_and_their_cases_use_only_metrics_that_are_served():
    used = set(re.findall(r"stream_outliers_\w+", "".join(map(str, map(read, DEPLOY.glob("prometheus/rules*"))))))
    assert used - set(re.findall(r"stream_outliers_\w+", scrape(Monitor()))) == set()


def test_the_kubernetes_manifests_fit_the_schema_and_the_product():
    for name in read("kubernetes/kustomization.yaml")["resources"]:
        kubernetes_validate.validate(read(f"kubernetes/{name}"), "1.33", strict=True)
    (container,) = read("kubernetes/deployment.yaml")["spec"]["template"]["spec"]["containers"]
    assert_is_a_command(*container["args"])
    secret = next(mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "kafka")
    (key,) = read("kubernetes/secret.yaml")["stringData"]
    assert load_config(DEPLOY / "kubernetes" / "pipeline.toml").kafka.password == f"${{file:{secret}/{key}}}"


def test_the_compose_file_stays_on_loopback_and_names_what_exists():
    for service in read("compose/compose.yml")["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all((DEPLOY / "compose" / volume.split(":")[0]).exists() for volume in service.get("volumes", []))
        if "build" in service:
            assert_is_a_command(*service["command"])


def test_the_compose_daemon_reads_what_the_feed_sends():
    ours, theirs = load_config(DEPLOY / "compose" / "pipeline.toml"), load_config(None, story().settings, "prometheus")
    assert read("compose/compose.yml")["services"]["feed"]["command"] == ["demo", "metrics", "--feed", ours.kafka.topic]
    assert (ours.input.format, ours.windows, ours.episodes) == (theirs.input.format, theirs.windows, theirs.episodes)


def test_systemd_accepts_the_unit_and_rates_it_as_hardened(tmp_path):
    unit, analyze = tmp_path / "stream-outliers.service", program("systemd-analyze")
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("=/opt/stream-outliers/bin/stream-outliers", f"={program('env')}"))
    assert unit.name not in passes(analyze, "verify", unit)
    passes(analyze, "security", "--offline=true", "--threshold=20", unit)
