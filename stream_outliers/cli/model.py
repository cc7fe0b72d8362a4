"""`model`: look at a group's models, and steer them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click
import msgspec

from stream_outliers.cli.kafka_options import CONFIG_FILE, F, kafka_config, kafka_flags
from stream_outliers.cli.logs import printable
from stream_outliers.errors import UserError
from stream_outliers.pipeline.commands import Action, Command

if TYPE_CHECKING:
    from stream_outliers.kafka.steering import Selection

_ACTIONS: dict[Action, str] = {
    "freeze": "Stop learning; go on scoring.",
    "thaw": "Learn again after a freeze.",
    "accept": "Take the present as normal, and close its episode.",
    "rollback": "Go back to an earlier model.",
    "reset": "Forget all, and warm up again.",
}
_wait = click.option(
    "--wait", metavar="SECONDS", type=click.FloatRange(0), default=30.0, help="How long to wait for the workers."
)


@click.group(epilog="Example: stream-outliers model freeze --topic vectors --key edge-1")
def command() -> None:
    """Show, export, import, freeze or reset a running group's models.

    Commands travel through Kafka, and each acts at one offset of a model's log. With no worker, they are queued.
    """


def _subcommand(name: str, summary: str, example: str = "") -> Callable[[F], click.Command]:
    def add(function: F) -> click.Command:
        for option in (
            click.option("--key", help="Only the model of this key."),
            click.option("--partition", type=click.IntRange(0), help="Only this partition of the log."),
            kafka_flags("brokers", "topic", "group"),
            click.option("--config", type=CONFIG_FILE, help="The settings that the workers run with."),
        ):
            function = option(function)
        epilog = f"Example: stream-outliers model {name} {example}--topic vectors"
        return command.command(name, help=summary, epilog=epilog)(function)

    return add


@contextmanager
def _selected(
    config: Path | None, key: str | None, partition: int | None, create: bool = False, **flags: str | None
) -> Iterator["Selection"]:
    from stream_outliers.kafka.cluster import Cluster
    from stream_outliers.kafka.control import GroupControl
    from stream_outliers.kafka.steering import Selection

    settings = kafka_config(config, flags)
    if settings.input.format == "promql":
        from stream_outliers.promql.control import FileControl

        yield Selection(FileControl(settings.promql, settings.pipeline, create=create), key, partition)
        return
    with Cluster(settings.kafka) as cluster:
        yield Selection(GroupControl(cluster, settings.pipeline, create=create), key, partition)


@_subcommand("show", "Print each model's state, as of its last checkpoint: a table, or JSON Lines to a pipe.")
def show(**choice: Any) -> None:
    with _selected(**choice) as selection:
        rows = [
            {"partition": number, "key": model.key, "offset": pipeline.position, "episode": model.episode}
            | msgspec.structs.asdict(model.status)
            for number, pipeline, model in selection.models()
        ]
    if sys.stdout.isatty():
        _print_table(rows)
    else:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(rows))


def _print_table(rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = ("partition", "key", "offset", "rows", "features", "rank", "model", "model_age")
    headings = (Column(name.replace("_", " "), overflow="fold") for name in (*columns, "drift", "state"))
    table = Table(*headings, box=None, pad_edge=False, collapse_padding=True)
    for row in rows:
        state = f"warming up, {row['warmup']:.0%}" if row["warmup"] < 1 else "frozen" if row["frozen"] else "learning"
        cells = (Text(printable(str(row[name]))) for name in columns)
        table.add_row(*cells, f"{row['drift']:.2f}", state + ", episode open" * bool(row["episode"]))
    Console().print(table)


@_subcommand("export", "Write one model to a file, as of its last checkpoint.", "edge.model ")
@click.argument("file", type=click.File("wb", lazy=True))
def export(file: IO[bytes], **choice: Any) -> None:
    with _selected(**choice) as selection:
        model = selection.export()
    file.write(model)


@_subcommand("dump", "Write one partition's log with its commands, for `scan` to replay.", "0.dump --partition 0 ")
@click.argument("file", type=click.File("wb", lazy=True))
def dump(file: IO[bytes], **choice: Any) -> None:
    with _selected(**choice) as selection:
        selection.dump(file)


@_subcommand("import", "Put in a model from `model export` or `scan --save-model`.", "edge.model ")
@click.argument("file", type=click.File("rb"))
@_wait
def import_(file: IO[bytes], wait: float, **choice: Any) -> None:
    model = file.read()
    if not model:
        raise UserError(f"{file.name} is empty")
    _submit(Command(action="import", key=choice["key"], model=model), wait, choice | {"create": True})


def _submit(order: Command, wait: float, choice: dict[str, Any]) -> None:
    with _selected(**choice) as selection:
        outcomes = selection.submit(order, wait)
    for number, outcome in outcomes.items():
        click.echo(f"partition {number}: {printable(outcome.message)}")
    if not all(outcome.done for outcome in outcomes.values()):
        sys.exit(1)


def _add_action(action: Action, summary: str) -> None:
    @_subcommand(action, f"{summary} Acts on every model unless --key or --partition is given.")
    @_wait
    def act(wait: float, **choice: Any) -> None:
        _submit(Command(action=action, key=choice["key"]), wait, choice)


for _action, _summary in _ACTIONS.items():
    _add_action(_action, _summary)
