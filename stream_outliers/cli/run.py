"""`run`: the daemon."""

import logging
from pathlib import Path

import click

from stream_outliers.cli.kafka_options import CONFIG_FILE, kafka_config, kafka_flags
from stream_outliers.cli.signals import STOP_SECONDS, stop_on_signal

logger = logging.getLogger(__name__)


@click.command(epilog="Example: stream-outliers run --brokers 127.0.0.1:9092 --topic vectors")
@click.argument("config", type=CONFIG_FILE, required=False)
@kafka_flags("brokers", "topic", "alerts_topic", "group")
@click.option("--listen", metavar="HOST:PORT", help="For /metrics, /healthz and /readyz. Default: 127.0.0.1:9464.")
@click.option("--once", is_flag=True, help="With the promql connector: catch up with the present, save and stop.")
@click.option(
    "--stop-seconds",
    metavar="SECONDS",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=STOP_SECONDS,
    help=f"How long saving may take after SIGTERM. Default: {STOP_SECONDS:g}.",
)
def command(config: Path | None, listen: str | None, once: bool, stop_seconds: float, **flags: str | None) -> None:
    """Read vectors from Kafka; write alerts and serve metrics.

    For more workers, start the same command again. SIGTERM or Ctrl-C saves and stops; a second one stops at once,
    which loses nothing either.
    """
    from stream_outliers.kafka.worker import run_worker, tuned_process
    from stream_outliers.web.monitor import Monitor
    from stream_outliers.web.server import serve

    settings = kafka_config(config, flags, listen)
    if once and settings.input.format != "promql":
        raise click.UsageError("--once is for the promql connector")
    monitor, stop = Monitor(settings.web), stop_on_signal(stop_seconds)
    with tuned_process(), serve(monitor, settings.web.listen) as url:
        where = f"the live page is at {url}/, with metrics at {url}/metrics"
        if settings.input.format == "promql":
            from stream_outliers.cli.display import Display
            from stream_outliers.promql.poller import run_poller

            logger.info(where)
            run_poller(settings.promql, settings.pipeline, monitor, stop, Display().show, once=once)
            return
        run_worker(settings.kafka, settings.pipeline, monitor, stop, lambda: logger.info(where))
