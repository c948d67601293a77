"""Reading a source in a thread of its own, so that no result has to wait for the next frame."""

import queue
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CLOSE_SECONDS = 0.25  # enough for a running camera's next frame, or to decode a photo


def live_depth(targets: int) -> int:
    """The most frames of a live source that are under way: one for each target, and one that this computer works on.

    Each frame waits for the stage that limits the rate, so any more would add more delay than speed.
    """
    return targets + 1


def read_ahead(
    items: Iterable[Item], submit: Callable[[Item], Future[Result]], depth: int
) -> Generator[Result, None, None]:
    """Submit each item, and yield the results in order, each as soon as it is there.

    At most ``depth`` items have been read and not yet dealt with by the caller. An exception from ``items`` or
    ``submit`` follows the results before it. Closing does not wait for a source that blocks.
    """
    futures: queue.SimpleQueue[Future[Result] | None] = queue.SimpleQueue()
    room, closed = threading.Semaphore(depth - 1), threading.Event()

    def read() -> None:
        try:
            for item in items:
                if closed.is_set():
                    return
                futures.put(submit(item))
                room.acquire()
                if closed.is_set():
                    return
        except BaseException as error:
            failed: Future[Result] = Future()
            failed.set_exception(error)
            futures.put(failed)
        finally:
            futures.put(None)

    reader = threading.Thread(target=read, name="read ahead", daemon=True)
    reader.start()
    try:
        for future in iter(futures.get, None):
            yield future.result()
            room.release()
    finally:
        closed.set()
        room.release()
        if reader is not threading.current_thread():  # the garbage collector may close a generator in any thread
            reader.join(CLOSE_SECONDS)


@dataclass
class _Turns:
    """Of the streams that read one iterator."""

    lock: threading.Lock = field(default_factory=threading.Lock)  # held while inside the iterator
    readers: int = 0  # that hold the lock or wait for it
    unclaimed: Future | None = None  # an item, or an error, that came after its stream had closed
    tie: object = None  # to the iterator, while there is one


# By the iterator's id, for exactly as long as it has a reader or an unclaimed item.
_turns: dict[int, _Turns] = {}
_turns_lock = threading.Lock()


def _next(iterator: Iterator[Item]) -> Future[Item] | None:
    """None at its end."""
    outcome: Future[Item] = Future()
    try:
        outcome.set_result(next(iterator))
    except StopIteration:
        return None
    except Exception as error:
        outcome.set_exception(error)
    return outcome


def _tie(iterator: Iterator) -> object:
    """Makes sure that its id is not another's while its item waits. A camera that is dropped should still close."""
    key = id(iterator)
    try:
        return weakref.ref(iterator, lambda _: _turns.pop(key, None))
    except TypeError:  # a built-in one
        return iterator


def _take(iterator: Iterator[Item], closed: threading.Event) -> Future[Item] | None:
    with _turns_lock:
        turns = _turns.setdefault(id(iterator), _Turns())
        turns.readers += 1
    try:
        with turns.lock:
            if closed.is_set():
                return None
            outcome, turns.unclaimed = turns.unclaimed or _next(iterator), None
            if outcome and closed.is_set():
                turns.unclaimed, turns.tie = outcome, _tie(iterator)
                return None
            return outcome
    finally:
        with _turns_lock:
            turns.readers -= 1
            if not turns.readers and not turns.unclaimed:
                del _turns[id(iterator)]


def read_until(items: Iterable[Item], closed: threading.Event) -> Iterator[Item]:
    """The items, until ``closed`` is set. A new stream may take them up while a closed one's thread still waits inside.

    A generator cannot be entered twice, and the item that the old thread is waiting for belongs to the new stream.
    """
    iterator = iter(items)
    if isinstance(items, Sequence):  # every stream starts it afresh
        return takewhile(lambda _: not closed.is_set(), iterator)
    return (outcome.result() for outcome in iter(lambda: _take(iterator, closed), None))
