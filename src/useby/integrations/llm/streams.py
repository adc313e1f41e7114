"""Passes a provider's stream on as it arrives, and hands the engine all of it at its end.

The call stays pending, and holds its key's lease, until `[DONE]` arrives or the body is closed. Every way in which a
reader can leave, garbage collection included, ends the call. If equal requests are following the stream, the last
reader's leaving does.
"""

import gc
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from threading import get_ident
from typing import Any, cast

from useby.core.ext import BLOCKING, IO, Call, PendingCall, Result, codec, complete, shared_stream
from useby.integrations.llm.http import Body, Header, ReplayedBreak, Response
from useby.integrations.llm.reply_ids import OwnIdInStream
from useby.integrations.llm.review import count_saved
from useby.integrations.llm.values import cache_id_header, labels, reply_in, value_of
from useby.providers import Json, ModelApi
from useby.providers.replies import reports_error

# Ends the call. It takes the bytes that arrived, the name and message of any error that cut them short, and whether
# they were read to their end.
Finish = Callable[[bytes, list[str] | None, bool], Awaitable[Result[Any]]]

_TAIL_BYTES = 64
# Once it has this event, OpenAI's async client gives the rest of the body a tenth of a second, and then cancels the
# read. So a call ends before its reader is given the event, however long the store or the provider's close may take.
_DONE = re.compile(rb"\ndata: ?\[DONE\](\r?\n){2,}\Z")
_threads_collecting: set[int] = set()


def passed_on_live(
    io: IO, call: Call, api: ModelApi | None, response: Response, body: Body, pending: PendingCall, finish: Finish
) -> Response:
    """The response for the application. Its headers gain the cache id once the last byte has decided it."""
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)
    live = response.passed_on(b"", labels("live"))
    head = Response(response.status, [(b"content-type", response.header("content-type").encode("latin-1"))], b"")
    tee = _Tee(io, call, api, head, body, pending, finish, live.headers)
    live.body = _Reading(call.first_reader(io, pending, tee, head), api, head)
    return live


def followed(io: IO, call: Call, api: ModelApi, pending: PendingCall, note: Callable[[Json], None]) -> Response:
    """The response for a call that follows another's stream. `note` is given the reply's value before the call ends."""
    assert call.follows is not None
    head = cast(Response, call.follows.stream.head)
    response = head.passed_on(b"", labels("cached"))
    response.body = _Following(io, call, api, head, pending, note, response.headers)
    return response


def _tail_after(tail: bytes, chunk: bytes) -> bytes:
    return (tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]


def _note_collection(phase: str, info: object) -> None:
    if phase == "start":
        _threads_collecting.add(get_ident())
    else:
        _threads_collecting.discard(get_ident())


class _Tee:
    """A provider's body as the source of a shared stream. It keeps a copy of what is read."""

    is_tied_to_thread = False

    def __init__(
        self,
        io: IO,
        call: Call,
        api: ModelApi | None,
        head: Response,
        source: Body,
        pending: PendingCall,
        finish: Finish,
        headers: list[Header],
    ) -> None:
        self._io = io
        self._call = call
        self._api = api
        self._head = head
        self._source = source
        self._pending = pending
        self._finish = finish
        self._headers = headers
        self._chunks: list[bytes] = []
        self._size = 0
        self._tail = b""
        self._is_open = True  # the source
        self._is_pending = True  # the call
        self._has_reached_end = False
        self._failure_to_end: Exception | None = None  # raised when the body ends
        pending.idle(True)

    async def read(self) -> Any:
        if not self._is_open:
            return shared_stream.END
        self._pending.idle(False)
        try:
            chunk = await self._source.read_chunk()
        except BaseException as error:
            await self._end(error)
            raise
        if chunk is None:
            self._has_reached_end = True
            await self._end(None)
            return shared_stream.END
        self._size += len(chunk)
        if self._size <= codec.MAX_VALUE_BYTES:
            self._chunks.append(chunk)
        self._tail = _tail_after(self._tail, chunk)
        if _DONE.search(self._tail):
            try:
                await self._end_call(None)
            except Exception as error:  # the chunk is paid for, so the reader gets it first
                self._failure_to_end = error
            except BaseException as error:
                await self._end(error)
                raise
        self._pending.idle(True)
        return chunk

    def copy_of(self, item: bytes) -> bytes | None:
        return item if self._size <= codec.MAX_VALUE_BYTES else None

    def has_failed(self) -> bool:
        arrived = value_of(self._head, b"".join(self._chunks))["body"]
        return self._api is not None and reports_error(self._api, arrived)

    async def close(self) -> None:
        """An early close is no failure: the SDKs close at the last event. What arrived shows whether it is whole."""
        # The collector may close a stream on a thread that holds the store's lock, where nothing can be stored.
        await self._end(GeneratorExit() if get_ident() in _threads_collecting else None)

    def __del__(self) -> None:
        if self._is_open and self._is_pending:
            self._is_open = False
            complete(self._pending.fail(BLOCKING, GeneratorExit(), may_fall_back=False))

    async def _end(self, error: BaseException | None) -> None:
        if not self._is_open:
            return
        self._is_open = False
        try:
            await self._source.close()
        except BaseException as failure:
            if self._is_pending:
                await self._pending.fail(self._io, failure, may_fall_back=False)
            raise
        if self._failure_to_end is not None and error is None:
            raise self._failure_to_end
        await self._end_call(error)

    async def _end_call(self, error: BaseException | None) -> None:
        if not self._is_pending:
            return
        self._is_pending = False
        if error is not None and not isinstance(error, Exception):  # the reader was cancelled or collected
            await self._pending.fail(self._io, error, may_fall_back=False)
            return
        broke = None if error is None else [type(error).__name__, str(error)]
        if self._size > codec.MAX_VALUE_BYTES:
            broke = ["ReadError", f"Only the first {codec.MAX_VALUE_BYTES // 2**20} MiB of this reply were recorded."]
        result = await self._finish(b"".join(self._chunks), broke, self._has_reached_end)
        self._headers.append(cache_id_header(result.cache_id))
        if self._call.stream is not None:
            self._call.stream.result = result


class _Reading:
    """One reader's `Body`."""

    def __init__(self, reader: shared_stream.FirstReader, api: ModelApi | None, head: Response) -> None:
        self._reader = reader
        self._api = api
        self._head = head
        self._tail = b""  # the last bytes that it has read

    async def read_chunk(self) -> bytes | None:
        try:
            chunk = await self._reader.read()
        except BaseException:
            await self._reader.leave()
            raise
        if chunk is shared_stream.END:
            return None
        self._tail = _tail_after(self._tail, chunk)
        return cast(bytes, chunk)

    @property
    def has_had_done(self) -> bool:
        """Whether the last event that it has read is `[DONE]`."""
        return _DONE.search(self._tail) is not None

    async def close(self) -> None:
        try:
            # The SDKs close at the last event. This reader's call must end now, though others are still reading.
            if get_ident() not in _threads_collecting and self._has_had_all_before_others():
                with suppress(Exception):  # it has what it came for
                    while await self._reader.read() is not shared_stream.END:
                        pass
        finally:
            await self._reader.leave()

    def _has_had_all_before_others(self) -> bool:
        reader = self._reader
        if self._api is None or not isinstance(reader, shared_stream.Reader) or not reader.has_company:
            return False
        if reader.stream.result is not None:  # the call has ended already
            return False
        arrived = b"".join(reader.stream.copies)
        if self._api.end_mark not in self._tail or not arrived.endswith(self._tail):
            return False
        return reply_in(self._api, value_of(self._head, arrived)) is not None

    def __del__(self) -> None:
        self._reader.drop()


class _Following:
    """The `Body` of a follower. Its call ends as the first reader's did, or fails if it leaves before that."""

    def __init__(
        self,
        io: IO,
        call: Call,
        api: ModelApi,
        head: Response,
        pending: PendingCall,
        note: Callable[[Json], None],
        headers: list[Header],
    ) -> None:
        assert call.follows is not None
        self._io = io
        self._call = call
        self._stream = call.follows.stream
        self._reading = _Reading(call.follows, api, head)
        self._pending = pending
        self._note = note
        self._headers = headers
        is_text = head.header("content-type").lower().startswith("text/event-stream")
        self._own_id = OwnIdInStream(call, api.reply_id_key) if is_text else None
        self._is_open = True

    async def read_chunk(self) -> bytes | None:
        if not self._is_open:
            return None
        try:
            chunk = await self._reading.read_chunk()
        except shared_stream.StreamLost as lost:
            error = lost.error or ReplayedBreak("ReadError", "The stream that this request was following broke off.")
            await self._fail(self._io, error)
            raise error from None
        except BaseException as error:
            await self._fail(self._io, error)
            raise
        if chunk is None:
            await self.close()
            return (self._own_id.held_back or None) if self._own_id else None
        if self._reading.has_had_done:
            await self.close()
        return self._own_id.passed_on(chunk) if self._own_id else chunk

    async def close(self) -> None:
        try:
            await self._reading.close()
            made = self._stream.result
            if self._is_open and made is not None and get_ident() not in _threads_collecting:
                self._note(made.data)
                self._is_open = False
                result = await self._pending.finish(self._io, made.data)
                count_saved(self._call, result)
                self._headers.append(cache_id_header(result.cache_id))
        finally:
            await self._fail(self._io, GeneratorExit())

    def __del__(self) -> None:
        complete(self._fail(BLOCKING, GeneratorExit()))

    async def _fail(self, io: IO, error: BaseException) -> None:
        if self._is_open:
            self._is_open = False
            await self._pending.fail(io, error, may_fall_back=False)
