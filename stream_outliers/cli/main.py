"""The entry point: finds the command, sets up logging, and turns errors into one line and an exit code."""

import difflib
import importlib
import importlib.util
import logging
import sys

import click

from stream_outliers.cli.logs import start_logging
from stream_outliers.errors import UserError

# The summaries stand here so that `--help` imports no command.
COMMANDS = {
    "demo": "Watch it work on real data or a story; no broker needed.",
    "run": "Read vectors from Kafka; write alerts and serve metrics.",
    "scan": "Find the outliers in files.",
    "send": "Put a file into a Kafka topic, in order.",
    "init": "Write a commented config for a connector.",
    "check": "Test a config, the broker, the topics and a few records.",
    "model": "Show, export, import, freeze or reset a running group's models.",
}
FAILED, INTERRUPTED = 1, 130


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in COMMANDS if importlib.util.find_spec(f"{__package__}.{name}")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__package__}.{cmd_name}").command
        command.name = cmd_name
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and (close := difflib.get_close_matches(args[0], COMMANDS, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, COMMANDS[name]) for name in self.list_commands(ctx)])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # `| head` is no error; click ends quietly
        except (UserError, OSError) as error:
            named = isinstance(error, OSError) and error.filename
            message = f"{error.filename}: {error.strerror}" if named and isinstance(error, OSError) else str(error)
            logging.getLogger(__name__).error(message)
            sys.exit(FAILED)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: stream-outliers scan metrics.csv",
)
@click.version_option(package_name="stream-outliers")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="STREAM_OUTLIERS_LOG_LEVEL",
    help="The least that is logged.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    envvar="STREAM_OUTLIERS_LOG_FORMAT",
    help="Default: text on a terminal, JSON elsewhere.",
)
def main(log_level: str, log_format: str | None) -> None:
    """Streaming anomaly detection for Kafka and files, with an explanation for every flag.

    The exit code is 0 when done, whether or not anything was flagged; 1 for bad input, settings or surroundings; 2 for
    bad usage; and 130 when interrupted.
    """
    start_logging(log_level, as_json=log_format == "json" if log_format else not sys.stderr.isatty())
