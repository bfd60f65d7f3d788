"""Dynamic batching of the calls that several threads make."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future


class DynamicBatcher[Input, Output]:
    """Runs one batch at a time. The calls that arrive meanwhile form the next, so a single call never waits."""

    def __init__(self, process_batch: Callable[[list[Input]], Sequence[Output]], max_batch_size: int) -> None:
        self._process_batch, self._max_batch_size = process_batch, max_batch_size
        self._pending: dict[Future[Output], tuple[Hashable, Input]] = {}
        self._lock = threading.Lock()

    def process_item(self, key: Hashable, item: Input) -> Output:
        """Returns the output for `item`. Only items with equal keys share a batch."""
        future: Future[Output] = Future()
        self._pending[future] = key, item
        with self._lock:
            if not future.done():
                others = [other for other, (other_key, _) in self._pending.copy().items() if other_key == key]
                futures = [future, *(other for other in others if other is not future)][: self._max_batch_size]
                try:
                    outputs = self._process_batch([self._pending[other][1] for other in futures])
                finally:
                    # After an error, the other calls stay pending, and each one's thread runs it again.
                    del self._pending[future]
                for other, output in zip(futures, outputs, strict=True):
                    self._pending.pop(other, None)
                    other.set_result(output)
        return future.result()
