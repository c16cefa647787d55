"""Errors that reach the user as one message, with no traceback."""


class GputuneError(Exception):
    """The work failed for a known reason (exit code 1)."""


class BadInputError(GputuneError, ValueError):
    """A file, option or setting cannot be used; the message names the cause (exit code 2)."""


class CompileError(GputuneError):
    """The compiler rejected a kernel's source."""


class DeviceError(GputuneError):
    """A call to the device's driver failed."""
