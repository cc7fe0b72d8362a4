"""The thread that refits run on, beside scoring."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Refits(ThreadPoolExecutor):
    """`on_submit` is a sign of life: a batch in which thousands of models refit takes minutes, and is not stuck."""

    def __init__(self) -> None:
        super().__init__(1, "refit")
        self.on_submit: Callable[[], object] = lambda: None
        self._last: Future[Any] | None = None

    def submit(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        self.on_submit()
        self._last = future = super().submit(function, *arguments, **options)
        return future

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()
