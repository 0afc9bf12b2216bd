"""What can go wrong. Messages are written for the operator."""


class SetupError(Exception):
    """The monitor or the publisher cannot start as it was asked to."""


class UpdateError(Exception):
    """One poll, update or upload failed. What is installed stays, and the monitor tries again."""


class NotAFile(UpdateError):
    """The remote has no file of that name. It may have a folder."""


class Interrupted(UpdateError):
    """The remote broke off, fell silent or is busy, so the same request may work in a moment."""
