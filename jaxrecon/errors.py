"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """A file, name or setting that cannot be used. The command line prints its message, without a traceback."""
