"""The errors that adapters raise. Each message is a sentence fit to show to a person."""


class Unreachable(Exception):
    """No usable answer came. Nothing is known to have failed: try later."""


class Refused(Exception):
    """The answer was no, and asking again will not change it."""


class NotFound(Refused):
    """The other side does not know the thing asked for."""


class Denied(Refused):
    """The other side does not let the portal act as this person."""


class Postponed(Unreachable):
    """The answer was "not now". All is well, and the message says what there is to wait for."""
