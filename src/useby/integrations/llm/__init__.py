"""Caches what a model's client sends.

`clients.py` finds the translator for an SDK, which passes each request to `model_cache.py`. `requests.py` makes its
key, and `review.py` decides whether its reply is kept. What each API means is in `useby.providers`.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar, Unpack

from useby.cache import Cache
from useby.core.errors import ContractError
from useby.core.ext import ToolOptions, units
from useby.integrations.llm.clients import attach
from useby.integrations.llm.model_cache import ModelCache, Rewrite, require_llm_extra
from useby.integrations.llm.prefix import watching
from useby.integrations.llm.review import Exchange, Observer
from useby.providers import Reply, Usage

if TYPE_CHECKING:
    from useby.context import PrefixDoctor

__all__ = ["Exchange", "Reply", "Usage", "wrap"]

Client = TypeVar("Client")


def wrap(
    client: Client,
    cache: Cache,
    *,
    account: str | None = None,
    pure_tools: Iterable[str] = (),
    round_clock: units.Duration | None = None,
    stable_prefix: bool = False,
    doctor: "PrefixDoctor | None" = None,
    rewrite: Rewrite | None = None,
    observers: Sequence[Observer] = (),
    **options: Unpack[ToolOptions],
) -> Client:
    """Make a model's client cache its requests, and return it.

    Sync, async and streamed calls are all cached, and so are those of copies made by `with_options`. Under the
    cache's modes "off" and "shadow", every request is sent exactly as the client made it.

    Args:
        client: An OpenAI, Anthropic or google-genai client, boto3's for Bedrock, the `litellm` module, or a LangChain
            chat model. It is changed in place. Given a function of LiteLLM's, `wrap` returns a new one.
        cache: Where the replies are kept.
        account: A name that stands for the credential in the key, so that a rotated token still hits. Clients that
            give the same name share replies, whatever their credentials. By default, no two credentials do.
        pure_tools: The names of tools that read nothing and change nothing, such as a calculator or a schema for
            structured output. An answer is not stored if its model asked for any other tool that no cached function
            answered.
        round_clock: A step such as "1h". Timestamps in the system prompt are rounded down to it, in the key and in
            what is sent.
        stable_prefix: Send each request as `useby.context.stabilise` makes it, to keep the provider's cache warm, and
            choose that cache's lifetime. If the provider refuses such a request, it is sent the original.
        doctor: A `PrefixDoctor` that keeps the details of each break in the provider's cache.
        rewrite: `rewrite(format, request)` returns the body to send in place of one that missed. It is skipped under
            "off" and "shadow", and for a request with an AWS signature.
        observers: Each is given an `Exchange` for every request that a model answered.
        **options: A tool's contract, except `key` and `question`. `volatility` is required. `ignore` names headers
            and top-level fields that cannot change the reply: they are sent, and are not in the key. `store_if` is
            given the whole reply as a `Reply`, streamed or not. `name` is a prefix for the names in statistics.

    Raises:
        ContractError: If the client is of another kind, or an option is wrong.
    """
    if not isinstance(cache, Cache):
        raise ContractError(
            f"wrap takes the client and then a useby.Cache, but was given {type(cache).__name__} second."
        )
    require_llm_extra()
    model_cache = ModelCache(
        cache,
        options,
        account=account,
        pure_tools=pure_tools,
        round_clock=round_clock,
        rewrite=rewrite,
        stable_prefix=stable_prefix,
        observers=(watching(doctor), *observers),
    )
    wrapped: Client = attach(client, model_cache)
    return wrapped
