"""The two kinds of failure that are not bugs."""


class FedTasteError(Exception):
    """Something the user can put right. Commands print the message, without a traceback."""


class Rejected(FedTasteError):
    """The other side of a connection sent something that breaks the protocol or its limits."""


def error_line(error: FedTasteError | OSError) -> str:
    """What a command prints for the user's mistakes and the system's refusals."""
    if isinstance(error, OSError) and error.strerror:
        return f"Error: {error.strerror}" + (f": {error.filename}" if error.filename else "")
    return f"Error: {error}"
