"""The exceptions whose message is all that a user needs. The command line prints them without a traceback."""

import logging

warn = logging.getLogger("jaxrecon").warning


class InputError(ValueError):
    """A file, name or setting that cannot be used."""


class TrainingError(ArithmeticError):
    """A loss or a gradient stopped being finite."""
