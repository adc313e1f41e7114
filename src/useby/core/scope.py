"""The context that follows a piece of work: whose it is, and which blocks enclose it."""

from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from useby.core.codec import Unencodable, canonical, digest
from useby.core.contract import one_of
from useby.core.errors import ContractError

if TYPE_CHECKING:
    from useby.core.begin import Interceptor
    from useby.core.engine import Engine
    from useby.core.entry import Entry
    from useby.core.floor import Floor
    from useby.core.frame import Frame
    from useby.core.function import Function
    from useby.core.writing import Writing

Freshness = Literal["best-effort", "strict", "stale-ok"]
MAX_SEEN = 10_000
NO_TENANT = "-:"


class Block:
    """Something that applies until it ends, even to work that outlives it."""

    __slots__ = ("parent", "is_open")

    def __init__(self, parent: Self | None) -> None:
        self.parent = parent
        self.is_open = True


B = TypeVar("B", bound=Block)


def innermost(block: B | None) -> B | None:
    while block is not None and not block.is_open:
        block = block.parent
    return block


class Reading(Struct, frozen=True, gc=False):
    """A read that `requires_fresh` may have to ask again."""

    function: "Function"
    entry: "Entry"
    lane: "Lane"
    arguments: bytes
    live_arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    on_loop: bool = False


class Seen(Block):
    """The tagged reads of one scope, run or cached function, by key."""

    __slots__ = ("reads", "above")
    parent: "Seen | None"

    def __init__(self, parent: "Seen | None", *, passes_up: bool = True) -> None:
        self.parent = parent
        self.is_open = True
        self.above = parent if passes_up else None
        self.reads: dict[str, Reading] = {}

    def add(self, key: str, reading: Reading) -> None:
        seen: Seen | None = self
        while seen is not None:
            reads = seen.reads
            reads[key] = reading
            if len(reads) > MAX_SEEN:
                for oldest in list(reads)[: MAX_SEEN // 10]:
                    reads.pop(oldest, None)
            seen = seen.above


class Override(Block):
    __slots__ = ("replaced", "engine")

    def __init__(self, parent: "Override | None", replaced: "Engine", engine: "Engine") -> None:
        super().__init__(parent)
        self.replaced, self.engine = replaced, engine


class Lane(Struct, frozen=True, gc=False):
    """The part of a scope that is in one function's key."""

    tenant: object
    principal: object
    sample: object
    walls: bytes  # tenant and principal
    whole: bytes  # those and the sample
    wall_kinds: int  # 1 for a tenant, plus 2 for a principal


def tenant_prefix(tenant: object) -> str:
    """How everything that a store holds for this tenant begins."""
    return NO_TENANT if tenant is None else digest(canonical(str(tenant)))[:16] + ":"


def _lane(tenant: object, principal: object, sample: object) -> Lane:
    try:
        walls = canonical([tenant, principal])
        kinds = (tenant is not None) | (principal is not None) << 1
        return Lane(tenant, principal, sample, walls, walls + canonical(sample), kinds)
    except Unencodable as error:
        raise ContractError(f"A tenant, principal or sample must be plain data, but {error}.") from None


_NOBODY = _lane(None, None, None)


class Context(Struct, frozen=True):
    tenant: object = None
    principal: object = None
    sample: object = None
    freshness: Freshness = "best-effort"
    # For functions that are not shared, shared within a tenant, and shared by all.
    lanes: tuple[Lane, Lane, Lane] = (_NOBODY, _NOBODY, _NOBODY)
    # False when a hit needs more than returning its value, because of any field below.
    is_plain: bool = True
    frame: "Frame | None" = None
    floor: "Floor | None" = None
    writing: "Writing | None" = None
    override: Override | None = None
    interceptors: "tuple[Interceptor, ...]" = ()  # runs and replays
    seen: Seen | None = None
    # In a thread started inside a block: the block whose freshness it follows, while that lasts.
    lender: Seen | None = None
    # The `with` block that made this context, and the context that it will restore.
    maker: object = None
    outer: "Context | None" = None


ROOT = Context()
current: ContextVar[Context] = ContextVar("useby", default=ROOT)


def with_identity(context: Context, tenant: object, principal: object, sample: object) -> Context:
    own = _lane(tenant, principal, sample)
    in_tenant = own if principal is None else _lane(tenant, None, sample)
    everyone = _NOBODY if sample is None else _lane(None, None, sample)
    return replace(context, tenant=tenant, principal=principal, sample=sample, lanes=(own, in_tenant, everyone))


def freshness_of(context: Context) -> Freshness:
    return "best-effort" if context.lender is not None and not context.lender.is_open else context.freshness


def with_freshness(context: Context, freshness: str | None) -> Context:
    if freshness is None:
        return context
    wanted: Freshness = one_of(freshness, get_args(Freshness), "The freshness")
    if wanted != "strict" and freshness_of(context) == "strict":
        return context
    return replace(context, freshness=wanted, lender=None, is_plain=context.is_plain and wanted != "strict")


class ContextBlock:
    """A context manager, for `with` and `async with`, that changes the context inside it."""

    def __init__(self, change: Callable[[Context], Context]) -> None:
        self._change = change

    def _enter(self) -> None:
        outer = current.get()
        current.set(replace(self._change(outer), maker=self, outer=outer))

    def _leave(self) -> Context | None:
        """Restore the outer context, and return the one that ended.

        Not by token: fixtures and generators may leave a block in another context than they entered it in.
        """
        context: Context | None = current.get()
        while context is not None and context.maker is not self:
            context = context.outer
        if context is not None and context.outer is not None:
            current.set(context.outer)
            if context.seen is not None and context.seen is not context.outer.seen:
                context.seen.is_open = False
        return context

    def __enter__(self) -> None:
        self._enter()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, trace)


def scope(tenant: object, principal: object, freshness: str | None, sample: object) -> ContextBlock:
    for name, value in (("tenant", tenant), ("principal", principal)):
        if value == "":
            raise ContractError(f"The {name} is an empty string, which would join everyone whose {name} is lost.")
    with_freshness(ROOT, freshness)  # fail here, not on entry

    def change(outer: Context) -> Context:
        context = outer
        if tenant is not None or principal is not None or sample is not None:
            context = with_identity(
                outer,
                outer.tenant if tenant is None else tenant,
                outer.principal if principal is None else principal,
                outer.sample if sample is None else sample,
            )
        return replace(with_freshness(context, freshness), seen=Seen(innermost(outer.seen)))

    return ContextBlock(change)
