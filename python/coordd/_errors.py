"""The exceptions that coordd raises, and those that a job's code raises to steer it."""


class Error(Exception):
    """A job could not run, or a call to the cluster has failed."""

    __module__ = "coordd"


class JobFailed(Error):
    """The job has failed, and keeps its checkpoints. The text holds the cause, with the user's traceback."""

    __module__ = "coordd"


class Refused(Error):
    """The cluster does not accept this worker, as when its job differs from the running one of the same revision."""

    __module__ = "coordd"


class Fatal(Exception):
    """Raise it from a job's code for a fault that no restart mends. It fails the job at once."""

    __module__ = "coordd"


class Passing(Exception):
    """Raise it from a source for a fault that passes, such as a rate limit.

    Only that split backs off, for at least `wait` seconds, and is then read again from its last position.
    """

    __module__ = "coordd"

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait
