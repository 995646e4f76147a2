"""Errors that a store raises. No message holds a password."""


class StoreError(Exception):
    """The base class; raised itself for a store that is wrongly configured."""


class StoreUnavailableError(StoreError):
    """The store cannot be reached or cannot write. A write may or may not have been applied."""


class NotFoundError(StoreError):
    """No such domain or version."""


class VersionConflictError(StoreError):
    """The active version is not the expected one."""


class UnreadableRecordError(StoreError):
    """A record is corrupt, or was written in a newer format."""
