"""The errors that users are meant to see. Each message is one line that names the cause."""


class DeepActionError(Exception):
    """Base of the errors below."""


class InputError(DeepActionError, ValueError):
    """A file, scan or setting cannot be used."""


class OrganNotFound(DeepActionError):
    """None of the organs asked for is in the scan."""


class NoMatch(DeepActionError):
    """The two images do not match well enough to be registered."""
