"""What the other parts of useby may import from the core, beside `errors`, `store` and `ledger`.

It holds only names that are in use, and must stay small. A module here stands for all that is public in it. The parts
that come after `cache.py` take public names, such as `cite`, from `useby` itself.
"""

from useby.core.api import typed
from useby.core.api.decorate import FRESHNESS_ARGUMENT, FRESHNESS_HELP, decorate
from useby.core.api.define import define
from useby.core.api.feed import Feed
from useby.core.base import classes, codec, diff, encryption, fork, interrupts, project, tables, units
from useby.core.base.io import AWAITING, BLOCKING, IO, complete
from useby.core.base.timings import Timings
from useby.core.contract.arguments import normalise_question
from useby.core.contract.code.fingerprint import Fingerprint
from useby.core.contract.code.modules import is_application_class
from useby.core.contract.code.objects import Transparent
from useby.core.contract.idempotency_key import key_text
from useby.core.contract.options import (
    CLASSES,
    Contract,
    Kind,
    Tags,
    ToolOptions,
    Volatility,
    make_contract,
    one_of,
    read_options,
)
from useby.core.contract.tags import OwnTag, Template
from useby.core.engine import drivers, finder, shared_stream
from useby.core.engine.action import begin_action
from useby.core.engine.ahead.errand import Relay
from useby.core.engine.audit import Audit
from useby.core.engine.begin import Begin, begin, begin_uncached
from useby.core.engine.bypass import reason_to_ask_source
from useby.core.engine.call import Call
from useby.core.engine.engine import Engine, Function
from useby.core.engine.protocols import PendingCall
from useby.core.engine.read import BodyNeeded
from useby.core.engine.report import deliver, report_error
from useby.core.model import lifetimes
from useby.core.model.entry import Decay, Entry, Input, Source
from useby.core.model.failures import describe_failure
from useby.core.model.freshness import Lookup, Verdict
from useby.core.model.result import Result
from useby.core.runtime import counters
from useby.core.runtime.notes import Notes
from useby.core.runtime.statistics import MAX_FUNCTIONS
from useby.core.runtime.store_client import StoreClient
from useby.core.runtime.summary import summarise
from useby.core.runtime.tally import AGE_BUCKETS
from useby.core.runtime.worker import log
from useby.core.scope.context import Context, Freshness, current, open_frame
from useby.core.scope.key_scope import NO_TENANT, KeyScope, tenant_prefix
from useby.core.scope.request import RequestScope
from useby.core.scope.scopes import ContextBlock

__all__ = [
    "AGE_BUCKETS",
    "AWAITING",
    "BLOCKING",
    "CLASSES",
    "FRESHNESS_ARGUMENT",
    "FRESHNESS_HELP",
    "IO",
    "MAX_FUNCTIONS",
    "NO_TENANT",
    "Audit",
    "Begin",
    "BodyNeeded",
    "Call",
    "Context",
    "ContextBlock",
    "Contract",
    "Decay",
    "Engine",
    "Entry",
    "Feed",
    "Fingerprint",
    "Freshness",
    "Function",
    "Input",
    "KeyScope",
    "Kind",
    "Lookup",
    "Notes",
    "OwnTag",
    "PendingCall",
    "Relay",
    "RequestScope",
    "Result",
    "Source",
    "StoreClient",
    "Tags",
    "Template",
    "Timings",
    "ToolOptions",
    "Transparent",
    "Verdict",
    "Volatility",
    "begin",
    "begin_action",
    "begin_uncached",
    "classes",
    "codec",
    "complete",
    "counters",
    "current",
    "decorate",
    "define",
    "deliver",
    "describe_failure",
    "diff",
    "drivers",
    "encryption",
    "finder",
    "fork",
    "interrupts",
    "is_application_class",
    "key_text",
    "lifetimes",
    "log",
    "make_contract",
    "normalise_question",
    "one_of",
    "open_frame",
    "project",
    "read_options",
    "reason_to_ask_source",
    "report_error",
    "shared_stream",
    "summarise",
    "tables",
    "tenant_prefix",
    "typed",
    "units",
]
