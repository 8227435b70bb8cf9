"""The two kinds of failure that are not bugs."""


class FedTasteError(Exception):
    """Something the user can put right. Commands print the message, without a traceback."""


class Rejected(FedTasteError):
    """The other side of a connection sent something that breaks the protocol or its limits."""
