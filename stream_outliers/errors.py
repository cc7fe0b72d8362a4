"""Errors whose message is written for the user: it names the cause and, where there is one, the mend."""


class UserError(ValueError):
    """Bad input, settings or surroundings. Commands print it as one line, with no traceback."""


class SnapshotError(UserError):
    """Stored state that is damaged, of another kind, or from a later release."""
