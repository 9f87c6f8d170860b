"""How long work reports to whoever waits for it."""


class Progress:
    """Hears each stage begin and advance, from any thread. This one says nothing."""

    def begin(self, stage: str, total: int, unit: str) -> None:
        """`unit` is "B" for bytes, or a plural noun."""

    def advance(self, amount: int) -> None:
        """More of the current stage is done."""

    def note(self, message: str) -> None:
        """Something that is good to know."""

    def warn(self, message: str) -> None:
        """Something that the user should know, and that does not stop the work."""
