"""`check`: will `run` work with this config?"""

import sys
from pathlib import Path

import click

from stream_outliers.cli.kafka_options import CONFIG_FILE, kafka_config, kafka_flags
from stream_outliers.cli.logs import printable

_COLOURS = {"ok": "green", "note": "yellow", "fail": "red"}


@click.command(epilog="Example: stream-outliers check pipeline.toml")
@click.argument("config", type=CONFIG_FILE, required=False)
@kafka_flags("brokers", "topic", "alerts_topic", "group")
def command(config: Path | None, **flags: str | None) -> None:
    """Test a config, the broker, the topics, the rights and a few records.

    It changes nothing in the cluster. The exit code is 1 if any line fails.
    """
    from stream_outliers.kafka.checkup import Finding, examine

    def show(finding: Finding) -> bool:
        click.echo(f"{click.style(f'{finding.verdict:4}', _COLOURS[finding.verdict])}  {printable(finding.message)}")
        return finding.verdict == "fail"

    settings = kafka_config(config, flags)
    show(Finding("ok", "the settings are valid"))
    if settings.input.format == "promql":
        from stream_outliers.promql import checkup

        findings = checkup.examine(settings.promql, settings.pipeline)
    else:
        findings = examine(settings.kafka, settings.pipeline)
    if sum(map(show, findings)):
        sys.exit(1)
