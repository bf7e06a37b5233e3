"""How long-running work reports on itself. This one says nothing but its warnings."""

import warnings


class Progress:
    """Subclass this to hear how a call is going, and pass one as its `progress`.

    Example:
        >>> class Stages(Progress):
        ...     def stage(self, doing, cell=""):
        ...         print(cell, doing)
    """

    def plan(self, remaining: int) -> None:
        """The units of work still to do, as now estimated."""

    def stage(self, doing: str, cell: str = "") -> None:
        """What is being done, and in which cell of a sweep."""

    def advance(self, units: float) -> None:
        """That many units were finished, or that part of one."""

    def reach(self, share: float) -> None:
        """How much of a stage that has no units is done, from 0 to 1. It falls if more work proves to be needed."""

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)
