"""`init`: a connector's config, to edit."""

import json
import logging
import re
import sys
from pathlib import Path

import click

from stream_outliers.cli.kafka_options import kafka_flags
from stream_outliers.cli.settings import connector_file, connectors, load_config
from stream_outliers.errors import UserError

log = logging.getLogger(__name__)


@click.command(epilog="Example: stream-outliers init goflow2 --brokers kafka:9092 > goflow2.toml")
@click.argument("connector", required=False)
@kafka_flags("brokers", "topic")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="A new file to write.")
def command(connector: str | None, output: Path | None, **kafka: str | None) -> None:
    """Write a commented config for a connector; with no name, list the connectors.

    It goes to standard output, or to CONNECTOR.toml if that is a terminal. No file is overwritten.
    """
    if connector is None:
        for name, file in connectors().items():
            click.echo(f"{name:<12}{file.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
        return
    load_config(flags={f"kafka.{key}": value for key, value in kafka.items()}, connector=connector)
    text = connector_file(connector).read_text(encoding="utf-8")
    for key, value in kafka.items():
        if value is not None:
            text = _with_setting(text, connector, key, value)
    if output is None and not sys.stdout.isatty():
        click.echo(text, nl=False)
        return
    output = output or Path(f"{connector}.toml")
    with output.open("x", encoding="utf-8") as new:
        new.write(text)
    log.info("wrote %s; next: stream-outliers check %s", output, output)


def _with_setting(text: str, connector: str, key: str, value: str) -> str:
    """Edits the text, as a TOML writer would drop the comments."""
    line = re.search(rf'(?m)^\[kafka\].*\n(?:(?!\[).*\n)*?{key} = ("[^"]*")', text)
    if line is None:
        raise UserError(f"the connector {connector} takes no --{key}")
    return text[: line.start(1)] + json.dumps(value, ensure_ascii=False) + text[line.end(1) :]
