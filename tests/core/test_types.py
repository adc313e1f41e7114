"""What mypy sees of the public API."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import assert_type

import useby
from useby.testing import FakeClock

cache = useby.Cache("memory://", clock=FakeClock(), hooks=[lambda event: assert_type(event, useby.Event)])

@cache.tool(volatility="static", reads="stock:{sku}")
def stock(sku: str) -> int: return 1

@cache.answer(volatility="static", model="m", prompt="p")
async def ask(question: str) -> str: return ""

@cache.tool(volatility="static")
def lines() -> Iterator[str]: yield ""

@cache.tool(volatility="static")
async def chunks() -> AsyncIterator[bytes]: yield b""

@cache.action
def sell(sku: str) -> bool: return True

class Shop:
    @cache.tool(volatility="static", ignore="self")
    def stock(self, sku: str) -> int: return 1

    @staticmethod
    @cache.tool(volatility="static")
    def double(number: int) -> int: return 1

async def main() -> None:
    assert_type(stock("A"), int)
    assert_type(stock.result("A"), useby.Result[int])
    assert_type(stock.result("A").as_of, datetime)
    assert_type(stock.labelled("A", useby_freshness="strict"), str)
    assert_type(stock.explain("A").hit, bool)
    assert_type(await ask("?"), str)
    assert_type((await ask.result("?")).data, str)
    assert_type(await ask.labelled("?"), str)
    assert_type(lines(), Iterator[str])
    assert_type(chunks(), AsyncIterator[bytes])
    assert_type(sell("A"), bool)
    assert_type(Shop().stock("A"), int)
    assert_type(Shop().stock.result("A").data, int)
    assert_type(Shop.double(1), int)
    assert_type(useby.bind(stock)("A"), int)
    async with cache.scope(tenant="acme", freshness="strict"), cache.transaction():
        pass

# Under --strict, an ignore that is not needed is an error: each of these must be refused.
stock(1)  # type: ignore[arg-type]
stock.invalidate()  # type: ignore[call-arg]
Shop().stock(1)  # type: ignore[arg-type]
cache.tool(volatility="hourly")  # type: ignore[call-overload]
cache.tool(volatility="static", writes="stock")  # type: ignore[call-overload]
cache.scope(freshness="fresh")  # type: ignore[arg-type]
"""


def test_decorated_functions_keep_their_types(request):
    Path("program.py").write_text(PROGRAM)
    cache_dir = request.config.rootpath / ".mypy_cache" / "public"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", str(cache_dir), "program.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
