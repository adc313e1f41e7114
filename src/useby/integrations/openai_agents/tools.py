"""Copies of an agent's tools that are called as the contract file says.

A tool that can see its run is keyed by the run's `context`. If it reads anything else of the run, it is not stored.
"""

import copy
import inspect
import json
from collections.abc import Callable, Iterable
from functools import cache as memoised
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from agents import ApplyPatchTool, CustomTool, FunctionTool, LocalShellTool, ShellTool, ToolOutputText
from agents.function_schema import function_schema
from agents.strict_schema import ensure_strict_json_schema
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

from useby.core.errors import Error, StaleRead
from useby.core.ext import FRESHNESS_ARGUMENT
from useby.integrations.failure import SourceFailed
from useby.integrations.guard import ContextGuard
from useby.integrations.harmless import vouch_for
from useby.integrations.openai_agents import _compat
from useby.integrations.tools import (
    Json,
    Tool,
    is_decorated,
    mark_if_failure,
    mark_library_unknown,
    mark_uncacheable,
    offering_freshness,
    tags_name_context,
    without_freshness,
)

if TYPE_CHECKING:
    from useby.cache import Cache

T = TypeVar("T")
Key = Callable[[Any], object]

_GUARD = ContextGuard(
    "agents",
    "context",
    plumbing=("agents",),
    harmless=("tool_name", "tool_namespace", "qualified_tool_name", "tool_arguments"),
)
_whether_takes_context: WeakKeyDictionary[Callable[..., Any], bool] = WeakKeyDictionary()


def wrap_tools(tools: Iterable[T], cache: "Cache", *, key: Key | None = None, label: bool = True) -> list[T]:
    """Copy tools so that they are called as the contract file says: `Agent(name, tools=wrap_tools(tools, cache))`.

    Args:
        tools: The agent's tools. Hosted and computer tools, and those under useby's decorators, are left as they are.
        cache: The cache, whose contract file says which tools are reads and which are actions.
        key: Given the run's `context`, returns what results depend on, such as a user's id. It stands for that context
            in the key of each tool that can see it. It is needed if the context holds a connection or the like.
        label: Whether a result ends with a line that tells the model its age.
    """
    return [
        _wrap_function_tool(tool, cache, key, label) if isinstance(tool, FunctionTool) else _wrap_other(tool, cache)
        for tool in tools
    ]


def _wrap_function_tool(original: FunctionTool, cache: "Cache", key: Key | None, label: bool) -> Any:
    if isinstance(original.on_invoke_tool, _Invoker):
        original = original.on_invoke_tool.original
    if is_decorated(_compat.function_of(original)):
        return original
    invoker = _Invoker(original, cache, key, label)
    wrapped: Any = copy.copy(original)
    wrapped.on_invoke_tool = invoker
    if callable(original.needs_approval):
        wrapped.needs_approval = partial(_needs_approval, original)
    if invoker.tool.is_read:
        wrapped.__class__ = _offering_class(wrapped.__class__)
    return wrapped


@memoised
def _offering_class(base: type) -> type:
    """A class of tool whose schema has `useby_freshness` only while the cache is on, which `override` can change."""

    def get_schema(tool: FunctionTool) -> Json:
        own: Json = vars(tool)["params_json_schema"]
        invoker = tool.on_invoke_tool
        if not isinstance(invoker, _Invoker) or not invoker.tool.shows_age():
            return own
        offered = offering_freshness(copy.deepcopy(own))
        return ensure_strict_json_schema(offered) if tool.strict_json_schema else offered

    def set_schema(tool: FunctionTool, schema: Json) -> None:
        # Copying a tool reads its schema and sets it again.
        if FRESHNESS_ARGUMENT in schema.get("properties", ()):
            schema = {**schema, "properties": without_freshness(schema["properties"])}
            if "required" in schema:
                schema["required"] = [name for name in schema["required"] if name != FRESHNESS_ARGUMENT]
        vars(tool)["params_json_schema"] = schema

    return type(base.__name__, (base,), {"params_json_schema": property(get_schema, set_schema)})


async def _needs_approval(original: Any, context: Any, arguments: Json, call_id: str) -> Any:
    """The SDK asks a person if validation would change what the policy sees, but only for an invoker of its own."""
    own = without_freshness(arguments)
    if _compat.would_validation_change(original, own):
        return True
    return await _resolved(original.needs_approval(context, own, call_id))


async def _resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _takes_context(code: Any) -> bool:
    """The SDK builds a whole model to tell, which is too slow where tools are wrapped for each run."""
    if code not in _whether_takes_context:
        _whether_takes_context[code] = function_schema(code, strict_json_schema=False).takes_context
    return _whether_takes_context[code]


class _Invoker:
    """Takes the place of a function tool's `on_invoke_tool`. It is also the tool's `OutsideRun`."""

    def __init__(self, original: FunctionTool, cache: "Cache", key: Key | None, label: bool) -> None:
        self.original = original
        self._key = key
        self._label = label and original.output_json_schema is None and not _compat.MISSING
        code = _compat.function_of(original)
        sees_context = (
            not inspect.isroutine(code)
            or _takes_context(code)
            or tags_name_context(cache, original.qualified_name, original.params_json_schema)
        )
        self.tool = Tool(
            cache,
            original.qualified_name,
            original.params_json_schema,
            described_as=["openai-agents", original.description],
            code=code or original.on_invoke_tool,
            run_alone=None if sees_context else self._run_alone,
            outside_run=self if inspect.isroutine(code) else None,  # any other, such as an agent, needs its run
            has_context=True,
        )

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        try:
            arguments = json.loads(text or "{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            return await self.original.on_invoke_tool(context, text)  # it tells the model what is wrong

        vouch_for(self.tool.name)
        keyed = None
        if self.tool.is_read and not self.tool.runs_alone:
            keyed = self.keyed(context)
        try:
            result = await self.tool.acall(arguments, partial(self._run, context), keyed, context, context.context)
        except SourceFailed as failure:
            return failure.reply
        except StaleRead as stale:
            return str(stale)
        if self._label and self.tool.shows_age() and not _ends_the_run(context, self.original):
            return _labelled(result.data, result.label())
        return result.data

    async def _run(self, context: ToolContext[Any], arguments: Json) -> Any:
        """Run the real tool. The SDK turns an exception into an ordinary string, which must not pass for a value."""
        errors: list[Exception] = []
        invoke = _compat.invoker_noting_errors(self.original, errors)
        was_waiting = _compat.is_waiting_for_approval(self.original, context)
        if self.tool.runs_alone:
            output = await invoke(context, json.dumps(arguments))
        else:
            with _GUARD.watching(self.tool, context, is_whole_in_key=self._key is None) as watched:
                output = await invoke(watched, json.dumps(arguments))
        if errors:
            # useby's own errors, such as a miss in a replay, are for the program and not for the model.
            if isinstance(errors[0], Error) and not isinstance(errors[0], StaleRead):
                raise errors[0]
            raise SourceFailed.carrying(output)

        if isinstance(output, ToolOutputText):
            mark_if_failure(output.text)
        if _compat.MISSING:
            mark_library_unknown("openai-agents", _compat.MISSING)
        elif _compat.is_mcp_tool(self.original):
            remedy = "Put useby mcp in front of its server."
            mark_uncacheable("the SDK hides whether an MCP tool failed", cause="MCP tool", remedy=remedy)
        elif was_waiting or _compat.is_waiting_for_approval(self.original, context):
            mark_uncacheable("its agent needed an approval, which a hit would skip", cause="approval")
        return output

    async def _run_alone(self, arguments: Json) -> Any:
        return await self.run(self.stand_in(None), arguments)

    def take(self, ctx: Any) -> Any:
        return ctx.context

    owned = take

    def stand_in(self, taken: Any) -> Any:
        return ToolContext(taken, tool_name=self.original.name, tool_call_id="useby", tool_arguments="{}")

    def keyed(self, ctx: Any) -> object:
        return [self._key(ctx.context) if self._key else ctx.context]

    async def run(self, ctx: Any, arguments: Json) -> Any:
        ctx.tool_arguments = json.dumps(arguments)
        return await self._run(ctx, arguments)


def _ends_the_run(context: ToolContext[Any], tool: FunctionTool) -> bool:
    """Whether the output may go to the program, not to the model."""
    behaviour = getattr(getattr(context, "agent", None), "tool_use_behavior", "run_llm_again")
    if isinstance(behaviour, dict):
        return not {tool.name, tool.qualified_name}.isdisjoint(behaviour["stop_at_tool_names"])
    return bool(behaviour != "run_llm_again")


def _labelled(output: Any, label: str) -> Any:
    """A tool's output, with the label after whatever the model would have been shown."""
    if isinstance(shown := _compat.as_shown_to_model(output), str):
        return f"{shown}\n{label}"
    parts = output if isinstance(output, list | tuple) else [output]
    return [*parts, ToolOutputText(text=label)]


def _wrap_other(original: Any, cache: "Cache") -> Any:
    """Shell, patch and custom tools run in this process too. They are never cached, but invalidate and are recorded."""

    def wrap(function: Callable[..., Any], arguments_of: Callable[..., Json]) -> Callable[..., Any]:
        tool = Tool(cache, original.name, {}, described_as="openai-agents", code=function)

        async def call(*given: Any) -> Any:
            async def run(_: Json) -> Any:
                mark_uncacheable("it is not a function tool")
                return await _resolved(function(*given))

            return (await tool.acall(arguments_of(*given), run)).data

        return call

    wrapped: Any = copy.copy(original)
    if isinstance(original, ShellTool | LocalShellTool) and original.executor is not None:
        wrapped.executor = wrap(original.executor, lambda request: to_jsonable_python(request.data.action))
    elif isinstance(original, CustomTool):
        wrapped.on_invoke_tool = wrap(original.on_invoke_tool, lambda _, text: {"input": text})
    elif isinstance(original, ApplyPatchTool):
        edits = ("create_file", "update_file", "delete_file")
        methods = {edit: wrap(getattr(original.editor, edit), _patch_arguments) for edit in edits}
        wrapped.editor = SimpleNamespace(**methods)
    else:
        return original
    return wrapped


def _patch_arguments(operation: Any) -> Json:
    return {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
