"""What the high-level calls raise on bad input. All are `ValueError`s."""

import numbers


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


def require_whole(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    """Refuse a setting that is not a whole number in this range."""
    if not (isinstance(value, numbers.Integral) and least <= int(value) <= (most or int(value))):
        allowed = f"from {least} to {most:,}" if most else f"of {least} or more"
        raise SettingError(f"{name} must be a whole number {allowed}, not {value!r}")
