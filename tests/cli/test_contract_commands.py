"""`contract` and `check`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from useby.cli.review.patterns import COMPUTED, overlap, patterns_of

SHOP = """
import useby
print("starting up")
cache = useby.Cache()

@cache.tool(volatility="minutes-fresh", reads="stock:{sku}", owner="ware|house <b>")
def get_stock(sku): ...

@cache.tool(volatility="real-time")
def get_balance(): ...

@cache.answer(volatility="days-fresh", window="P1D", model="m", prompt="p")
def ask(question):
    useby.depends_on(f"doc:{question}")

@cache.action(writes="stock:{item}", requires_fresh="stock:{item}")
def place_order(item): ...

@cache.action(writes=lambda ids: [f"doc:{each}" for each in ids])
def edit(ids): ...
"""


def run(*arguments):
    return subprocess.run([sys.executable, "-P", "-m", "useby", *arguments], capture_output=True, text=True)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def check(extra, *options):
    write("shop.py", SHOP + extra)
    done = run("check", "shop", "--json", *options)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report


def rules(findings):
    return [(finding["name"], finding["rule"]) for finding in findings]


def test_the_contract_as_markdown(tmp_path):
    write("shop.py", SHOP)
    write("useby.toml", '[tools.get_stock]\nttl = "2m"\n[tools.remote]\nvolatility = "static"\nreads = "stock:all"')
    lines = run("contract", "shop").stdout.splitlines()
    bypass = "strict scope; inside an action or transaction"
    assert lines[0] == "# Freshness contract"
    for expected in (
        r"| `get_stock` | ware\|house \<b\> | minutes-fresh | 2m | `stock:{sku}` | no "
        f"| {bypass}; before place_order | `place_order` |",
        "| `get_balance` | - | real-time | none | - | no | always | - |",
        f"| `ask` | - | days-fresh | 1d window | `doc:{{question}}` | no | {bypass} | `edit` |",
        "| `place_order` | - | `stock:{item}` | `stock:{item}` | `get_stock`, `remote` |",
    ):
        assert expected in lines
    assert any(line.startswith("| `remote` (contract file only) | - | static | 30d |") for line in lines)
    assert not (tmp_path / ".useby").exists()


@pytest.mark.parametrize("target", ["app.main", "app/main.py", "app/", "scripts/my-agent.py", "scripts/json.py"])
def test_a_module_is_named_or_given_by_path_and_may_keep_its_cache_elsewhere(target):
    write("app/__init__.py", "from . import tools")
    write("app/tools.py", SHOP)
    write("app/main.py", "from .tools import ask\nif __name__ == '__main__': raise SystemExit(3)")
    write("scripts/my-agent.py", "import app")
    write("scripts/json.py", SHOP)
    report = json.loads(run("contract", target, "--json").stdout)
    assert [(tool["name"], tool["lifetime_seconds"]) for tool in report["tools"]] == [
        ("get_balance", 0),
        ("get_stock", 60),
    ]


def test_a_sound_contract_passes():
    assert check("") == {"ok": True, "checked": 5, "problems": [], "warnings": []}


FAULTS = """
@cache.tool(volatility="minutes-fresh", ttl="2h")
def too_long(): ...

@cache.tool(volatility="static", window="1h")
def too_short(): ...

@cache.action(writes="stocks:{sku}")
def misspelt(sku): ...

@cache.action(requires_fresh="quote")
def never_runs(): ...
"""


def test_each_fault_fails_with_its_fix():
    write("useby.toml", '[tools.get_stok]\nttl = "1m"')
    problems = check(FAULTS)["problems"]
    assert rules(problems) == [
        ("get_stok", "unmatched-entry"),
        ("misspelt", "unread-tag"),
        ("never_runs", "unread-tag"),
        ("too_long", "lifetime"),
        ("too_short", "lifetime"),
    ]
    done = run("check", "shop.py")
    assert done.returncode == 1
    for fix in ("Did you mean 'get_stock'?", "Did you mean 'stock:{sku}'?", "make it hours-fresh", "5 problems"):
        assert fix in done.stdout


def test_allow_turns_a_name_s_problems_into_warnings():
    report = check(FAULTS, "--allow", "too_*", "--allow", "misspelt")
    assert rules(report["problems"]) == [("never_runs", "unread-tag")]
    assert len(report["warnings"]) == 3


def test_a_tag_that_a_helper_declares_is_read():
    write("helpers.py", "from useby import depends_on\ndef note(sku): depends_on('price:' + sku)")
    assert check("import helpers\n@cache.action(writes='price:{sku}')\ndef reprice(sku): ...")["ok"]


def test_a_computed_read_leaves_only_a_warning():
    extra = "@cache.tool(volatility='static', reads=lambda row: row.tags)\ndef show(row): ...\n"
    report = check(extra + "@cache.action(writes='row:1')\ndef save(): ...")
    assert (report["ok"], rules(report["warnings"])) == (True, [("save", "unread-tag")])


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("", "missing", "No module named 'missing'"),
        ("", "missing.py", "There is no file"),
        ("x = 1", "shop", "makes no useby.Cache"),
        ("import useby\nc = useby.Cache()", "shop", "defines no tool"),
        ("\n1 / 0", "shop", "shop.py, line 2"),
        ("raise SystemExit(0)", "shop", "SystemExit"),
        (SHOP + "cache.tool(volatility='static', tll=1)(len)", "shop", "Did you mean 'ttl'?"),
    ],
    ids=range(7),
)
def test_a_module_that_cannot_be_checked_fails_with_the_cause(source, target, cause):
    write("shop.py", source)
    done = run("check", target, "--allow", "*")
    assert done.returncode == 1
    assert cause in done.stdout
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("stock:{sku}", "stock:{item.id}", True),
        ("stock:{sku}", "stock:A-1", True),
        ("page:{url}", "page:https://example.com", True),
        ("a:{x}:c", "a:b:{y}", True),
        ("{tag}", "stock:{sku}", True),
        ("stock", "stock:{sku}", False),
        ("stock:{sku}", "stock:{tenant}:{sku}", False),
        ("{tenant}:stock:{sku}", "{tenant}:price:{sku}", False),
        ("a.c", "abc", False),
        ("{{x}}", "x", False),
    ],
)
def test_whether_two_templates_can_name_one_tag(one, other, expected):
    assert overlap(one, other) is overlap(other, one) is expected


def test_the_tags_of_a_callable_are_read_from_its_source():
    def tags(order):
        if order.is_gift:
            return None
        return ["orders", *(f"stock:{line.sku}" for line in order.lines)]

    first, second = (lambda a: f"a:{a}"), (lambda b: "b:" + b.lower() if b else b)
    assert patterns_of(tags) == ["orders", "stock:{line.sku}"]
    assert (patterns_of(first), patterns_of(second)) == (["a:{a}"], ["b:{...}", COMPUTED])
    assert patterns_of(str) == [COMPUTED]
