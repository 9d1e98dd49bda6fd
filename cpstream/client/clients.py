"""The two clients. They differ only in how they wait."""

import asyncio
import time
from datetime import date
from typing import Any, Self, Unpack

from cpstream._arrays import Floats
from cpstream.client.answers import Answer, Inputs, Question
from cpstream.client.cache import Cache
from cpstream.client.explaining import Explanation, from_redis
from cpstream.client.lookups import Classes, Fallbacks, Lookup, Name, as_name, only
from cpstream.client.recording import Recorder
from cpstream.client.state import State
from cpstream.store import published
from cpstream.store.address import DEFAULT_URL, Password, parse_address
from cpstream.store.keys import DEFAULT_PREFIX, Keys, checked_prefix
from cpstream.wording import parse_time

When = str | float | date | None
"""Unix seconds, a date or a datetime, or text as the commands take it."""


class _Base:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        prefix: str = DEFAULT_PREFIX,
        password: Password = None,
        cache_for: float = 1.0,
        max_stale: float = 60.0,
        timeout: float = 0.5,
        max_lag: float | None = None,
    ) -> None:
        """Nothing connects until the first call. All times are in seconds.

        A hash is read again after `cache_for`.
        No look-up waits for Redis longer than `timeout`. For other calls, that limits each wait on the socket.
        A value serves until `max_stale` after its worker's last heartbeat that this client saw.
        None serves while its worker is further behind the stream than `max_lag`, which is `max_stale` unless given.
        `password` may be a function, which is called at each connect.
        """
        self._prefix = checked_prefix(prefix)
        self._cache = Cache(parse_address(url, password), prefix, cache_for, max_stale, timeout, max_lag)
        self._recorder = Recorder()

    def _p_value(self, pooled: State, score: float, group: Name) -> float:
        keys = Keys(self._prefix, pooled.name)
        return published.p_value(self._cache.server, keys, pooled.fields, score, as_name(group))

    def _explain(self, name: str, since: When, group: Name, examples: int) -> Explanation:
        seconds = None if since is None else parse_time(since, time.time())
        return from_redis(self._cache.server, Keys(self._prefix, name), seconds, as_name(group), examples)

    def _record(self, name: str, table: Any, fields: dict[str, Any], warm: bool, pack: bool) -> list[str]:
        return self._recorder.record(self._cache.server, Keys(self._prefix, name), table, fields, warm, pack)


class Client(_Base):
    """Looks thresholds up, and records events. Make one and share it: it is safe across threads and forks."""

    def threshold(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> float:
        """The current threshold of the live model, or of `model`. A method or α that is left out is the main one's.

        With too little data, or for a group never seen, it is the pooled threshold if `fallback` is set and
        there is one, or else `default` if that is given, or else +∞.

        Raises `NotFound` for an unknown calibrator, model, method or α, and `Unavailable` past `max_stale` or
        `max_lag`.
        """
        return self.lookup(name, alpha, method, group, model=model, **fallbacks).value

    def lookup(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> Lookup:
        """`threshold`, with where the value came from, why, and its age."""
        group = as_name(group)
        snapshot = self._cache.get((name, only(group), as_name(model)))
        return snapshot.lookup(alpha, method, group, **fallbacks)

    def thresholds(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> dict[str | None, float]:
        """The `threshold` of the pooled window, under None, and that of every group. All are of one model.

        A group whose hash is yet to be written is left out. The first call waits for as long as Redis keeps answering.
        """
        snapshot = self._cache.get((name, None, as_name(model)))
        return snapshot.thresholds(alpha, method, fallbacks)

    def class_thresholds(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        *,
        classes: Classes = None,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> Floats:
        """Each class's `threshold` under `group_by = "y_true"`, in the order of `probs`, for `scores.label_set`.

        Where the calibrator has no setting `classes`, give their names or their number. All are of one model.
        """
        groups = (self._cache.get((name, (), as_name(model)))).class_groups(classes)
        snapshot = self._cache.get((name, groups, as_name(model)))
        return snapshot.each(alpha, method, groups, fallbacks)

    def predict(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **inputs: Unpack[Inputs],
    ) -> Answer:
        """Apply the `threshold` to a prediction, by the calibrator's own measure.

        Give `y_pred`, or `y_lower` and `y_upper`, either with an optional `scale`; or `probs`; or `certainty`. Each is
        for one case or an array of them. Raises `ValueError` for one that doesn't fit the measure, and `ConfigError`
        if the calibrator can't tell its measure.
        """
        question = Question(self._cache.get((name, (), as_name(model))), as_name(group), inputs)
        return question.answer(self._cache.get((name, question.groups, as_name(model))), alpha, method)

    def state(self, name: str, group: Name = None, *, model: Name = None) -> State:
        """All that is published about one window. Here a group never seen raises `NotFound`."""
        group = as_name(group)
        snapshot = self._cache.get((name, only(group), as_name(model)))
        return snapshot.state(group)

    def p_value(self, name: str, score: float, group: Name = None) -> float:
        """The conformal p-value of a score, which is 1 for a group never seen. It always asks Redis."""
        return self._p_value(self.state(name), score, group)

    def explain(self, name: str, since: When = None, group: Name = None, *, examples: int = 5) -> Explanation:
        """Which segments of the traffic account for a rise in the risk. It always asks Redis.

        `since` is by default the onset of the open incident. With none, it gives the segments whose risk is highest.
        Raises `NotFound` if the cases that it needs are not held.
        """
        return self._explain(name, since, group, examples)

    def record(
        self, name: str, table: Any = None, *, warm: bool = False, pack: bool = False, **fields: Any
    ) -> list[str]:
        """Append one event, or one for each item where the values are sequences. Returns the entries' stream IDs.

        `table` is a mapping of columns, or a pandas, Polars or Arrow frame. `warm` marks the events as holdout data.
        `pack` puts many events in each entry, which is quicker for the producer and for the worker.

        `Unavailable` means that nothing was written, and `OutcomeUnknown` that something may have been.
        """
        return self._record(name, table, fields, warm, pack)

    def close(self) -> None:
        self._cache.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base):
    """`Client` for asyncio, with the same arguments. It never blocks the event loop."""

    async def threshold(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> float:
        return (await self.lookup(name, alpha, method, group, model=model, **fallbacks)).value

    async def lookup(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> Lookup:
        group = as_name(group)
        snapshot = await self._cache.get_async((name, only(group), as_name(model)))
        return snapshot.lookup(alpha, method, group, **fallbacks)

    async def thresholds(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        *,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> dict[str | None, float]:
        snapshot = await self._cache.get_async((name, None, as_name(model)))
        return snapshot.thresholds(alpha, method, fallbacks)

    async def class_thresholds(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        *,
        classes: Classes = None,
        model: Name = None,
        **fallbacks: Unpack[Fallbacks],
    ) -> Floats:
        groups = (await self._cache.get_async((name, (), as_name(model)))).class_groups(classes)
        snapshot = await self._cache.get_async((name, groups, as_name(model)))
        return snapshot.each(alpha, method, groups, fallbacks)

    async def predict(
        self,
        name: str,
        alpha: float | None = None,
        method: str | None = None,
        group: Name = None,
        *,
        model: Name = None,
        **inputs: Unpack[Inputs],
    ) -> Answer:
        question = Question(await self._cache.get_async((name, (), as_name(model))), as_name(group), inputs)
        return question.answer(await self._cache.get_async((name, question.groups, as_name(model))), alpha, method)

    async def state(self, name: str, group: Name = None, *, model: Name = None) -> State:
        group = as_name(group)
        snapshot = await self._cache.get_async((name, only(group), as_name(model)))
        return snapshot.state(group)

    async def p_value(self, name: str, score: float, group: Name = None) -> float:
        return await asyncio.to_thread(self._p_value, await self.state(name), score, group)

    async def explain(self, name: str, since: When = None, group: Name = None, *, examples: int = 5) -> Explanation:
        return await asyncio.to_thread(self._explain, name, since, group, examples)

    async def record(
        self, name: str, table: Any = None, *, warm: bool = False, pack: bool = False, **fields: Any
    ) -> list[str]:
        """If it is cancelled, the events may still be written."""
        return await asyncio.to_thread(self._record, name, table, fields, warm, pack)

    async def close(self) -> None:
        self._cache.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
