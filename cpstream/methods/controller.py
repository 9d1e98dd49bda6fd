"""What an adaptive method keeps for each window."""

from abc import ABC, abstractmethod
from typing import ClassVar

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from cpstream.containers import SortedValues


@mypyc_attr(allow_interpreted_subclasses=True)  # so that a new method works before it is listed to be compiled
class Controller(ABC):
    """What an adaptive method has learnt from one window.

    Neither `offer` nor `learn` is called while the window is smaller than the method's `needs`. Between
    calls the window may change in any way: holdout scores enter it unannounced, and old scores leave.
    """

    stored: ClassVar[tuple[str, ...]] = ()
    """The attributes from which it continues bit for bit after a restart; see `codec`."""

    @abstractmethod
    def offer(self, scores: SortedValues) -> vec[float]:
        """The threshold now, and then whatever else `learn` needs from this moment.

        It changes nothing, and gives the method's `offer_size` numbers, none of which is NaN.
        """

    @abstractmethod
    def learn(self, scores: SortedValues, score: float, offer: vec[float]) -> None:
        """Learn from a score that is about to enter the window.

        `offer` is the one that judged it. With late labels that is an old one, and it is all +∞ if the
        window was too small then.
        """
