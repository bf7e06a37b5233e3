"""The errors that npopt raises on purpose. Their messages are written for the user."""


class NpoptError(Exception):
    """The work could not be done, though the request was sound."""


class InputError(NpoptError, ValueError):
    """A study file, option, scorer or data file is at fault. The command line exits 2."""
