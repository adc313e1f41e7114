import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "adapters"
SHOPPING = "2 in stock\n[as of "


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("model_clients", "Reply 1 live\nReply 2 live\nReply 1 cached\nReply 2 cached\nsaved $0.000"),
        ("langchain_agent", SHOPPING),
        ("openai_agent", SHOPPING),
        ("pydantic_ai_agent", SHOPPING),
        ("mcp_proxy", "3 in stock live\n3 in stock cached\nordered \n2 in stock live\n"),
        ("tracing", '"useby.source": "cached"'),
    ],
)
def test_the_example_runs(name, printed, monkeypatch, capfd):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name])
    try:
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    finally:
        sys.modules.pop("shop", None)
    out, err = capfd.readouterr()
    assert printed in out
    assert " runs" not in out  # under mcp_proxy, that would break the protocol
    if printed == SHOPPING:
        assert "get_stock runs\nplace_order runs\nget_stock runs\n" in err
