"""What the high-level calls raise on bad input. All are `ValueError`s."""


class InputError(ValueError):
    """The base class: something that the caller supplied cannot be used."""


class LogsError(InputError):
    """The logs are malformed, or do not match the model."""


class SettingError(InputError):
    """A setting is unknown or out of range."""


class TaskError(InputError):
    """The model has no estimate for this task."""


class ModelFileError(InputError):
    """A model file cannot be read or written."""


class TaskWarning(RuntimeWarning):
    """Some of the input was left out or needs a look; the rest is unaffected."""


class Notice(UserWarning):
    """Nothing was left out, but some values deserve less trust than usual."""
