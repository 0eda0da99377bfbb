"""Does each piece of work once, however many threads ask for it at the same time."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Once(Generic[_Value]):
    """Keeps the latest results in memory. An error goes to all who wait, and is not kept."""

    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._futures: OrderedDict[str, Future[_Value]] = OrderedDict()
        self._lock = threading.Lock()

    def forget(self, key: str) -> None:
        with self._lock:
            self._futures.pop(key, None)

    def get(self, key: str, work: Callable[[], _Value]) -> _Value:
        with self._lock:
            first = key not in self._futures
            future = self._futures.setdefault(key, Future())
            self._futures.move_to_end(key)
            if len(self._futures) > self._kept:
                self._futures.popitem(last=False)
        if first:
            try:
                future.set_result(work())
            except BaseException as error:
                self.forget(key)
                future.set_exception(error)
        return future.result()
