"""What each provider's prompt cache charges and how long it lasts."""

import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from useby.core.errors import ContractError

CHARS_PER_TOKEN = 4
_MEDIA_CHARS = 1_500 * CHARS_PER_TOKEN
_MEDIA = frozenset({"image", "image_url", "input_image", "input_audio", "input_file", "file"})
_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_OPENAI = re.compile(r"(ft:)?(gpt-\d|o\d|chatgpt-|codex-)")


class Pricing(Struct, frozen=True, kw_only=True):
    """A prompt cache's rules. `read` and `write` are multiples of the price of an uncached input token."""

    read: float = 0.1
    write: float = 1.0
    lifetime: float = 300.0
    minimum_tokens: int = 1_024
    window: int | None = None
    usd_per_million: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.read <= self.write:
            raise ContractError(f"Pricing needs 0 <= read <= write, but read is {self.read} and write {self.write}.")


def is_openai(model: str) -> bool:
    """Compatible servers may refuse the fields that only OpenAI knows."""
    return _OPENAI.match(model) is not None


def takes_openai_breakpoints(model: str) -> bool:
    return is_openai(model) and _gpt_version(model) >= (5, 6)


def _gpt_version(model: str) -> tuple[int, int]:
    found = _GPT.search(model)
    # Azure spells 3.5 as 35.
    return (int(found[1]), int(found[2] or 0)) if found and found[1] != "35" else (0, 0)


@lru_cache(maxsize=256)
def pricing_of(model: str, format: str) -> Pricing:
    """Built in, not looked up, so that every process makes the same choices whatever it has installed."""
    version = _gpt_version(model)
    if "claude" in model:
        return Pricing(write=1.25, window=200_000)
    if format == "anthropic":
        return Pricing(write=1.25)
    if version >= (5, 6):
        return Pricing(write=1.25, lifetime=1_800.0, window=272_000)
    if version >= (5, 0):
        return Pricing(window=272_000)
    if version == (4, 1):
        return Pricing(read=0.25, window=1_000_000)
    if is_openai(model):
        return Pricing(read=0.25, window=200_000) if re.match(r"o3(?!-mini)|o4", model) else _OLDER_OPENAI
    return Pricing(minimum_tokens=2_048, window=1_000_000) if "gemini" in model else Pricing()


_OLDER_OPENAI = Pricing(read=0.5, window=128_000)


def chars_in(value: Any) -> int:
    """Roughly how much of a prompt this is. Encoded media counts as a typical image, not by its length."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, list):
        return sum(map(chars_in, value))
    if not isinstance(value, dict):
        return CHARS_PER_TOKEN
    kind = value.get("type")
    if isinstance(kind, str) and (kind in _MEDIA or kind == "base64"):
        return _MEDIA_CHARS
    return sum(chars_in(item) for key, item in value.items() if key not in ("signature", "encrypted_content"))
