"""Dynamic batching: the texts of concurrent requests share calls of the model."""

import asyncio
import collections
from collections.abc import Callable, Sequence
from typing import Any

from fastapi import HTTPException

from credal_jax.data.table import Text

Row = dict[str, Any]

BATCH_SIZE = 29  # With 30 texts, `predict` would spend time on a test for drift.


class Batcher:
    """Runs one batch at a time, in a thread. Whatever arrives meanwhile forms the next batch.

    Requests take turns, a text each, so that a long request does not hold up a short one.
    """

    def __init__(
        self,
        predict: Callable[[list[Text]], list[Row]],
        batch_size: int = BATCH_SIZE,
        capacity: int = 4096,
    ) -> None:
        self._predict, self._batch_size, self._capacity = predict, batch_size, capacity
        self._requests = collections.deque[collections.deque[tuple[Text, asyncio.Future[Any]]]]()
        self._worker: asyncio.Task[None] | None = None
        self.queued = 0

    async def rows(self, texts: Sequence[Text]) -> list[Row]:
        """Returns a row for each text. Its id is the text's position, as if predicted alone."""
        if not texts:
            return []
        if self.queued + len(texts) > self._capacity:
            full = f"The queue is full, with {self.queued} texts waiting. Try again shortly."
            raise HTTPException(503, full, {"Retry-After": "1"})
        futures = [asyncio.get_running_loop().create_future() for _ in texts]
        self._requests.append(collections.deque(zip(texts, futures, strict=True)))
        self.queued += len(texts)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        outcomes = await asyncio.shield(asyncio.gather(*futures))
        for position, outcome in enumerate(outcomes):
            if isinstance(outcome, BaseException):
                raise HTTPException(500, f"The model failed on text {position}.") from outcome
        return [row | {"id": str(position)} for position, row in enumerate(outcomes)]

    async def _work(self) -> None:
        while self._requests:
            batch = list[tuple[Text, asyncio.Future[Any]]]()
            while self._requests and len(batch) < self._batch_size:
                batch.append((request := self._requests.popleft()).popleft())
                if request:
                    self._requests.append(request)
            outcomes = await asyncio.to_thread(self._outcomes, [text for text, _ in batch])
            self.queued -= len(batch)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                future.set_result(outcome)

    def _outcomes(self, texts: list[Text]) -> list[Row | BaseException]:
        """Predicts a batch. If that fails, each text is tried alone, to spare the others."""
        try:
            return list(self._predict(texts))
        except BaseException as error:  # A panic in the tokenizer's Rust code is no `Exception`.
            if len(texts) == 1:
                return [error]
        return [outcome for text in texts for outcome in self._outcomes([text])]
