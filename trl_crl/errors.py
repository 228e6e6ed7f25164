"""Failures that a user can act on. The entry points print them without a traceback."""


class UserError(Exception):
    exit_code = 1


class ConfigError(UserError, ValueError):
    """A setting is unknown or impossible."""

    exit_code = 2


class RunError(UserError, RuntimeError):
    """A run cannot be opened or cannot go on. What it had saved is intact."""


class Interrupted(UserError):
    """A signal stopped the run."""

    exit_code = 130
    signal_name: str | None = None
