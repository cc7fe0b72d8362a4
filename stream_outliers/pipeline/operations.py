"""What the operators' commands and the clock's ticks do to a log's models."""

from stream_outliers.errors import UserError
from stream_outliers.features.records import Records
from stream_outliers.formats.decoder import quoted
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.fleet import Fleet
from stream_outliers.pipeline.monitor import Monitor, MonitorState
from stream_outliers.pipeline.report import Report, place, stamp

_DONE = {
    "freeze": "frozen: it scores, and no longer learns",
    "thaw": "thawed: it learns again",
    "accept": "told to accept the present as normal",
    "rollback": "rolled back, and frozen",
    "reset": "reset: it warms up again",
    "import": "replaced by an imported one",
}


def check(command: Command, fleet: Fleet) -> None:
    """Raise UserError if an operator's command cannot be carried out."""
    if command.action != "import":
        if command.key is not None and command.key not in fleet.monitors:
            raise UserError(f"this log has no model with the key {quoted(command.key)}")
        return
    if fleet.around.settings.grouped != bool(command.key):
        raise UserError("name the key to import to" if not command.key else "this log has one model, and no keys")
    if (command.key or "") not in fleet.monitors and not fleet.has_room():
        raise UserError("this log has no room for another model; raise limits.keys or limits.state_bytes")
    Monitor(MonitorState("", model=command.model), fleet.around)


def obey(command: Command, fleet: Fleet, at: Records, report: Report) -> None:
    keys = list(fleet.monitors) if command.key is None and command.action != "import" else [command.key or ""]
    for key in keys:
        try:
            check(command, fleet)
            _obey(command, key, fleet, at, report)
            kind, message = "command", f"the model was {_DONE[command.action]}"
        except UserError as error:
            kind, message = "command_failed", f"{command.action} failed: {error}"
        rows = fleet.monitors[key].announcer.state.rows if key in fleet.monitors else 0
        report.notice(at, 0, key, kind, message, rows, f"{command.sequence}/{key}".rstrip("/"))


def _obey(command: Command, key: str, fleet: Fleet, at: Records, report: Report) -> None:
    action, monitor = command.action, fleet.monitors.get(key)
    if monitor and action in ("freeze", "thaw", "accept", "rollback"):
        monitor.model.obey(action)
        monitor.changed = True
    if monitor and action in ("accept", "reset", "import"):
        monitor.announcer.close(action, stamp(at, 0), place(at, 0), report)
    if action in ("reset", "import"):
        fleet.add(MonitorState(key, model=command.model or None, age=place(at, 0)[0])).succeed(monitor)


def wants_tick(age: int, fleet: Fleet) -> bool:
    return any(age >= min(monitor.wakes_at(), monitor.announcer.silent_at()) for monitor in fleet.monitors.values())


def tick(age: int, fleet: Fleet, at: Records, report: Report) -> None:
    """`age` is what the log's clock would read had it run on. A silence of the whole log evicts nothing."""
    for monitor in fleet.monitors.values():
        monitor.idle(age, at, report)
        monitor.close_if_silent(age, report)
