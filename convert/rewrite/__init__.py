"""After stage 3: change the records, by `--resize` or the user's `map`, and scan the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tarfold.convert.schema.infer import Schema
from tarfold.shards.copying import MapFunction
from tarfold.shards.format.features import Feature


class Rewrite(ABC):
    """One change that is made to every record before it is stored."""

    #: Whether each feature of the result means what the sources' datasets say of it.
    keeps_meanings = False

    @abstractmethod
    def apply(self, sample: dict[str, Any], features: Sequence[Feature]) -> list[Any]:
        """Return the dicts that replace a record. `features` are those of the sources."""

    def warnings(self, schema: Schema) -> Iterable[str]:
        """Warn of what the change may have spoilt, given the schema of all results."""
        return ()

    def wrapping_user_code(self, wrap: Callable[[MapFunction], MapFunction]) -> "Rewrite":
        """Return this rewrite with `wrap` applied to any function of the user's in it."""
        return self


@dataclass(frozen=True)
class UserMap(Rewrite):
    """Calls the user's `map` function, which returns a dict or a list of dicts, or yields dicts."""

    function: MapFunction

    def apply(self, sample: dict[str, Any], features: Sequence[Feature]) -> list[Any]:
        made = self.function(sample)
        return list(made) if isinstance(made, list | Iterator) else [made]

    def wrapping_user_code(self, wrap: Callable[[MapFunction], MapFunction]) -> Rewrite:
        return UserMap(wrap(self.function))
