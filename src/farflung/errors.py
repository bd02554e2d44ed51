"""What farflung raises and warns about."""


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause and the place."""


class ModelFileError(InputError):
    """A model file is truncated, altered, foreign or from a newer release."""


class TooLargeError(InputError, MemoryError):
    """The job would not fit in memory or would never finish, and was refused."""


class FarflungWarning(UserWarning):
    """The job ran, but not quite as asked."""
