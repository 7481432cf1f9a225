"""An exception for each gsq_status, and the package's warning."""


class Error(Exception):
    """A failure of the library. A collective call raises the same one on every rank."""


class ArgumentError(Error, ValueError):
    """Some rank's argument is unusable."""


class OptionError(Error, ValueError):
    """The options do not parse."""


class MismatchError(Error):
    """The ranks made different calls."""


class OutOfMemoryError(Error, MemoryError):
    """Some rank lacks memory, or reached max_state or max_names."""


class MPIError(Error):
    """MPI failed or is the wrong one, or a peer is lost. The context can only be closed."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class FormatError(Error):
    """A checkpoint is damaged, or is none."""


class TimedOutError(Error, TimeoutError):
    """The option `timeout` ran out. The context can only be closed."""


class DeviceError(Error):
    """A GPU or its driver has failed."""


class AccuracyWarning(UserWarning):
    """The settings work, but are known to train a worse model."""


BY_STATUS: dict[int, type[Error]] = {
    -1: ArgumentError,
    -2: OptionError,
    -3: MismatchError,
    -4: OutOfMemoryError,
    -5: MPIError,
    -6: FileError,
    -7: FormatError,
    -8: TimedOutError,
    -9: DeviceError,
}
