"""Runs passes through the tower side by side, one on each core.

Sharing every operation among the cores would make all of them wait, hundreds of times a pass,
for whichever one a decoder has interrupted.
"""

from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from math import ceil
from threading import Event

import torch

from prodisc.encoder.backbone import BLOCKS

# A pass reads all the weights, which takes as long as a few dozen tokens.
MIN_PASS_TOKENS = 32
# A larger pass outgrows a core's caches.
MAX_PASS_TOKENS = 384
GPU_PASS_TOKENS = 16384
# It honours OMP_NUM_THREADS. Read now, since callers may later hold their own thread to one core.
_CORES = torch.get_num_threads()


class PassOrder:
    """Keeps a pass, block by block, behind the earlier passes that hold the same camera."""

    def __init__(self, earlier: Sequence["PassOrder"] = ()) -> None:
        self._earlier = earlier
        self._done = [Event() for _ in range(BLOCKS)]

    @contextmanager
    def at(self, block: int) -> Iterator[None]:
        for order in self._earlier:
            order._done[block].wait()
        yield
        self._done[block].set()

    def end(self) -> None:
        """Let the later passes go on, even if this one failed."""
        for event in self._done:
            event.set()


class PassPool:
    def __init__(self, count: int, pass_tokens: int) -> None:
        self._count, self._pass_tokens = count, pass_tokens
        # The queue is first in, first out, so a pass only waits for passes that have started.
        self.pool = ThreadPoolExecutor(count, "encoder", use_one_core)

    def share(
        self, cameras: Sequence[Hashable], tokens: Sequence[int]
    ) -> list[tuple[list[int], PassOrder]]:
        """Divide pictures into passes of about equal size, to be started in this order."""
        total = sum(tokens)
        count = ceil(total / self._pass_tokens / self._count) * self._count
        count = max(1, min(count, total // MIN_PASS_TOKENS))
        passes: list[list[int]] = [[] for _ in range(count)]
        if len(set(cameras)) == len(cameras):
            for index in sorted(range(len(tokens)), key=lambda each: -tokens[each]):
                min(passes, key=lambda members: sum(tokens[each] for each in members)).append(index)
        else:
            for index, end in enumerate(accumulate(tokens)):
                passes[int((end - tokens[index] / 2) / total * count)].append(index)
        shared = []
        latest: dict[Hashable, PassOrder] = {}
        for members in filter(None, passes):
            own = {cameras[index] for index in members}
            order = PassOrder([latest[camera] for camera in own & latest.keys()])
            latest |= dict.fromkeys(own, order)
            shared.append((members, order))
        return shared


@cache
def pass_pool(device: torch.device) -> PassPool:
    if device.type == "cuda":
        return PassPool(1, GPU_PASS_TOKENS)
    return PassPool(_CORES, MAX_PASS_TOKENS)


def use_one_core() -> None:
    torch.get_num_threads()  # Torch sets a thread up on first use, which would undo the next line.
    torch.set_num_threads(1)
