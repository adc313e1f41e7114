"""Blocks that write: while one is open, its tags are pending and its reads go to their sources."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from useby.core.errors import StoreUnavailable
from useby.core.finder import teach
from useby.core.io import AWAITING, BLOCKING, IO, complete
from useby.core.keep import MODELS_SPACE
from useby.core.link import Hold, Link
from useby.core.scope import Block, Context, ContextBlock, current, innermost
from useby.core.tags import VALUE, clean_tag

if TYPE_CHECKING:
    from useby.core.engine import Engine


class Writing(Block):
    __slots__ = ("_holds", "_lock")

    def __init__(self, parent: "Writing | None") -> None:
        super().__init__(parent)
        self._holds: list[tuple[Link, Hold]] = []
        self._lock = threading.Lock()

    async def hold(self, io: IO, link: Link, tags: Sequence[str]) -> None:
        if tags:
            await self._keep_or_release(io, [(link, await link.hold(io, tags))])

    async def end(self, io: IO) -> None:
        with self._lock:
            self.is_open = False
            holds, self._holds = self._holds, []
        await self._keep_or_release(io, holds)

    async def _keep_or_release(self, io: IO, holds: list[tuple[Link, Hold]]) -> None:
        """A write is not visible until the outermost block commits, so its tags stay pending that long."""
        block: Writing | None = self
        while block is not None:
            with block._lock:
                if block.is_open:
                    block._holds += holds
                    return
            block = block.parent
        try:
            while holds:
                link, hold = holds.pop()
                await link.release(io, hold)
        finally:
            for link, hold in holds:
                link.release_later(hold)


class Transaction(ContextBlock):
    def __init__(self) -> None:
        super().__init__(self._open)
        self._open_blocks: list[Writing] = []

    def _open(self, outer: Context) -> Context:
        self._open_blocks.append(writing := Writing(innermost(outer.writing)))
        return replace(outer, writing=writing, is_plain=False)

    async def _end(self, io: IO) -> None:
        context = self._leave()
        writing = context.writing if context is not None and context.writing else self._open_blocks[-1]
        self._open_blocks.remove(writing)
        await writing.end(io)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        complete(self._end(BLOCKING))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._end(AWAITING)


async def invalidate(io: IO, engine: "Engine", tags: Sequence[str]) -> None:
    """Inside an action or transaction, the write may not be committed yet: the tags stay pending until it ends."""
    if not tags:
        return
    if (writing := innermost(current.get().writing)) is not None:
        await writing.hold(io, engine.link, tags)
    await engine.link.invalidate(io, tags)


async def reject(io: IO, engine: "Engine", cache_id: str) -> None:
    link, note = engine.link, None
    with suppress(StoreUnavailable):
        note = await link.insist(io, link.store.note, MODELS_SPACE, cache_id)
    inside = note.decode(errors="replace").split("\n") if note else []
    await link.invalidate(io, [clean_tag(VALUE + each) for each in (cache_id, *inside)])
    for each in (cache_id, *inside):
        await teach(io, engine, each)
