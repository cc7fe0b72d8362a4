"""The flags that every command which talks to Kafka shares."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from stream_outliers.cli.settings import Config, load_config

F = TypeVar("F", bound=Callable[..., Any])

CONFIG_FILE = click.Path(dir_okay=False, path_type=Path)
_FLAGS = {
    "brokers": ("HOST:PORT", "Kafka brokers, with commas between. Default: 127.0.0.1:9092."),
    "topic": ("NAME", "The input topic. Default: vectors."),
    "group": ("NAME", "The consumer group, which also names the state. Default: stream-outliers.TOPIC."),
    "alerts_topic": ("NAME", "Where events go. Default: TOPIC.alerts."),
}


def kafka_flags(*names: str) -> Callable[[F], F]:
    def add(function: F) -> F:
        for name in reversed(names):
            metavar, meaning = _FLAGS[name]
            function = click.option(f"--{name.replace('_', '-')}", metavar=metavar, help=meaning)(function)
        return function

    return add


def kafka_config(path: Path | None, flags: dict[str, str | None], listen: str | None = None) -> Config:
    return load_config(path, {"web.listen": listen} | {f"kafka.{name}": value for name, value in flags.items()})
