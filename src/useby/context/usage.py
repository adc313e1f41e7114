"""What a provider says it read from its cache, and what tokens cost."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from useby.context.plain import plain
from useby.context.providers import Pricing


class Usage(Struct, frozen=True):
    input: int  # all of it, cached or not
    cached: int
    written: int


def usage_in(reply: object) -> Usage | None:
    """From a reply or its usage, as a dict or as an SDK's object."""
    usage = plain(reply.get("usage", reply) if isinstance(reply, Mapping) else getattr(reply, "usage", reply))
    if not isinstance(usage, dict):
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or usage
    total = usage.get("prompt_tokens", usage.get("input_tokens"))
    if not isinstance(total, int) or not isinstance(details, dict):
        return None
    read, created = _count(usage, "cache_read_input_tokens"), _count(usage, "cache_creation_input_tokens")
    if "prompt_tokens" not in usage:  # Anthropic leaves them out of its input count
        total += read + created
    return Usage(total, read or _count(details, "cached_tokens"), created or _count(details, "cache_write_tokens"))


def _count(counts: Mapping[str, object], name: str) -> int:
    return count if isinstance(count := counts.get(name), int) else 0


def usd_per_token(model: str, pricing: Pricing) -> float | None:
    """Of uncached input. None if neither `pricing` nor genai-prices, where it is installed, knows."""
    return _listed_price(model) if pricing.usd_per_million is None else pricing.usd_per_million / 1e6


@lru_cache(maxsize=256)
def _listed_price(model: str) -> float | None:
    try:
        import genai_prices

        return float(genai_prices.calc_price(genai_prices.Usage(input_tokens=1_000), model).input_price) / 1_000
    except (ImportError, LookupError):
        return None
