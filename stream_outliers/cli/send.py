"""`send`: a file into a topic."""

import logging
from itertools import chain
from pathlib import Path

import click

from stream_outliers.cli.kafka_options import CONFIG_FILE, kafka_config, kafka_flags

logger = logging.getLogger(__name__)


@click.command(epilog="Example: stream-outliers send metrics.csv --topic vectors --ignore label")
@click.argument("file")
@kafka_flags("brokers", "topic")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="Leave this column out. May be repeated.")
@click.option("--rate", metavar="N", type=click.FloatRange(1e-6, 1e9), help="Messages a second. Default: no limit.")
@click.option("--config", type=CONFIG_FILE, help="Settings, for a secured cluster or a key to group by.")
def command(file: str, ignore: tuple[str, ...], rate: float | None, config: Path | None, **flags: str | None) -> None:
    """Put a file into a Kafka topic, in order.

    Each row becomes one JSON message, so `run` flags what `scan` flags in the file. The topic is created if need be.
    """
    from stream_outliers.formats.sending import file_messages
    from stream_outliers.kafka.sending import send_values

    settings = kafka_config(config, flags)
    batches = file_messages(file, settings.input, ignore, settings.limits)
    first = next(batches, [])  # a file that cannot be read creates no topic
    sent = send_values(settings.kafka, settings.pipeline, chain([first], batches), rate)
    logger.info("sent %s messages to %s", f"{sent:,}", settings.kafka.topic)
