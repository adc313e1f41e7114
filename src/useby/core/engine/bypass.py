"""The reasons for which a read goes to its source whatever the store holds.

A rule that keeps a call out of the cache before its body runs belongs here. Give its verdict a remedy, which is
logged once. A rule that depends on what the body did belongs in `admission.py`.
"""

from useby.core.engine.call import Call
from useby.core.errors import ContractError
from useby.core.model.freshness import Verdict
from useby.core.scope.blocks import innermost
from useby.core.scope.context import Context, freshness_of

OFF = Verdict("run", "off", "the cache's mode is off")
REAL_TIME = Verdict("run", "real-time", "its source is always asked")
STRICT = Verdict("run", "strict", "the scope asks for the source")
WRITING = Verdict("run", "writing", "reads inside an action or transaction may see uncommitted data")
STORE_DOWN = Verdict("run", "store unavailable", "the store is down, or is still owed an invalidation")
NO_OWNER = Verdict(
    "run",
    "no tenant",
    "other calls had a tenant or principal, and this one has none",
    "Call it inside cache.scope(...), add ScopeMiddleware to a web service, "
    "use useby.bind(...) for work sent through a queue, "
    'or give it shared="tenant" or shared="all".',
)
SCOPE_ENDED = Verdict(
    "run",
    "scope ended",
    "its task has outlived the scope that started it, and may be serving others by now",
    "Open a scope inside the task, or wrap the task's function in useby.bind(...).",
)


def reason_to_bypass(call: Call, *, is_called: bool = True) -> Verdict | None:
    """Why the store is neither read nor written for this call, or None. Without `is_called`, nothing is noted."""
    engine = call.engine
    function = call.function
    if engine.require_tenant:
        require_tenant(call)
    if engine.mode == "off":
        return OFF
    owners = call.key_scope.owner_kinds
    needed = engine.guard.needed[function.sharing]
    if owners is not needed:
        if is_called:  # another cache may have opened the scope
            engine.expect_owner(owners)
        if needed & ~owners:
            return NO_OWNER
    if call.context.has_outlived_scope and owners:
        return SCOPE_ENDED
    if function.is_real_time:
        return REAL_TIME
    obstacle = function.versions.obstacle(call.version, call.key_scope.tenant, call.key_scope.principal)
    return None if obstacle is None else Verdict("run", obstacle.cause, obstacle.detail, obstacle.remedy)


def reason_to_ask_source(context: Context) -> Verdict | None:
    """Why no entry may be served here, or None. What the source says still puts an end to an entry that differs."""
    if innermost(context.writing) is not None:
        return WRITING
    if freshness_of(context) == "strict":
        return STRICT
    return None


def require_tenant(call: Call) -> None:
    """Raise if the cache has `require_tenant`, and the read has no tenant although its key should."""
    function = call.function
    if call.engine.require_tenant and call.key_scope.tenant is None and function.contract.shared != "all":
        raise ContractError(
            f"{function.name} was called with no tenant. Call it inside cache.scope(tenant=...). "
            "In a web service, add ScopeMiddleware, so that the scope covers the whole request. "
            'If every tenant may see the same value, give it shared="all".'
        )
