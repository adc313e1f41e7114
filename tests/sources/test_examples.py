import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "sources"


@pytest.mark.parametrize(
    ("name", "sources", "last"),
    [
        ("web_answers", "live cached renewed live", "(renewed)\n  asking the model\nafter 12h: Kettle 4.2 is out."),
        ("sales_report", "live renewed live live", "October: Sales came to 100."),
        ("cited_answers", "live renewed renewed live live live live live", "30 days. ['refund.md'] (partial, live)"),
    ],
)
def test_the_example_runs(name, sources, last, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.findall(r"(\w+)\)$", printed, re.MULTILINE) == sources.split()
    assert last in printed
