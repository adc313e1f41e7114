"""Every ```python block of the README and docs/ runs: a page's blocks in order, in one script, with no network.

So does every `$ useby` command in a guide's ```console blocks, and it must print the lines that the guide shows.
"""

import ast
import os
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from importlib import import_module
from itertools import chain
from pathlib import Path

import pytest

import useby
from useby.core.contract.options import OPTIONS
from useby.core.engine.save import NOT_STORED

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")

# A page may start a server of its own on this machine, and reach nothing else.
RUNNER = """
import sys

def stay_on_this_machine(event, args):
    host = args[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    if host not in (None, "localhost", b"localhost", "127.0.0.1", b"127.0.0.1", "::1"):
        raise RuntimeError(f"A docs example reached for {host}.")

sys.addaudithook(stay_on_this_machine)
del stay_on_this_machine
__file__ = sys.argv.pop()
with open(__file__, encoding="utf-8") as _page:
    _code = compile(_page.read(), __file__, "exec")
exec(_code)
"""


def script_of(text):
    """The python blocks, each on the lines that it has in the page, so that a traceback points into it."""
    script = ""
    for block in FENCE.finditer(text):
        if block[2] == "python":
            script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + textwrap.dedent(block[3])
    return script


def run(text, folder):
    script, empty = folder / "page.py", folder / "empty"
    script.write_text(script_of(text), encoding="utf-8")
    empty.mkdir()
    return subprocess.run(
        [sys.executable, "-c", RUNNER, script],
        cwd=empty,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )


def commands_of(text):
    """Each command of the console blocks, with the lines that are shown under it."""
    for block in FENCE.finditer(text):
        if block[2] == "console":
            for shown in re.split(r"^\$ ", block[3], flags=re.MULTILINE)[1:]:
                command, *lines = shown.splitlines()
                yield command, lines


def prints(output, lines):
    """Whether the lines come in this order, whatever their spacing. In a line, `...` stands for any text."""
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("..."))) for line in lines)
    printed = (" ".join(line.split()) for line in output.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in printed) for pattern in patterns)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page.read_text(encoding="utf-8"))], ids=name_of)
def test_the_examples_run(page, tmp_path):
    done = run(page.read_text(encoding="utf-8"), tmp_path)
    assert done.returncode == 0, f"{name_of(page)} (page.py has its line numbers):\n{done.stdout}{done.stderr}"
    if page.parent.name != "guides":
        return
    for command, lines in commands_of(page.read_text(encoding="utf-8")):
        arguments = [sys.executable, "-m", *shlex.split(command)]
        done = subprocess.run(arguments, cwd=tmp_path / "empty", capture_output=True, text=True)
        assert done.returncode == 0 and prints(done.stdout, lines), f"{command}:\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    assert [target for target in LINK.findall(prose) if not (page.parent / target).exists()] == []


def test_the_readme_prints_what_it_says_each_time_that_it_is_run():
    script = script_of(PAGES[0].read_text(encoding="utf-8"))
    promised = script.rpartition("# ")[2]
    assert [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)] == [promised] * 2


def test_a_wrong_example_fails_at_its_line(tmp_path):
    done = run("```python\nx = 1\n```\n```text\nnot code\n```\n- item\n  ```python\n  assert x == 2\n  ```\n", tmp_path)
    assert done.returncode == 1
    assert 'page.py", line 9' in done.stderr
    assert "AssertionError" in done.stderr


def test_the_reference_names_the_whole_api():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    methods = [name for name, value in vars(useby.Cache).items() if callable(value) and name[0] != "_"]
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    names = {*useby.__all__, *methods, *chain(*OPTIONS.values()), *re.findall(r"USEBY_[A-Z_]+", source), *extras}
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", page)] == []


def test_the_reference_names_all_that_other_pages_import():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    scripts = [ast.parse(script_of(page.read_text(encoding="utf-8"))) for page in PAGES]
    imports = [node for script in scripts for node in ast.walk(script) if isinstance(node, ast.ImportFrom)]
    names = {alias.name for node in imports if node.module.startswith("useby") for alias in node.names}
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", reference)] == []


def modules_in_the_reference():
    """Each module in the table of the other parts, with the names that its row lists."""
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    table = page.partition("| In `useby.` |")[2].partition("\n\n")[0]
    for row in table.splitlines()[2:]:
        modules, names = (re.findall(r"`([\w.]+)`", cell) for cell in row.split("|")[1:3])
        yield [import_module(f"useby.{module}") for module in modules], names


def test_each_name_in_the_reference_is_in_its_module():
    rows = list(modules_in_the_reference())
    assert len(rows) > 20
    assert [name for modules, names in rows for name in names if not any(hasattr(m, name) for m in modules)] == []


def test_the_reference_names_all_that_its_modules_export():
    rows = list(modules_in_the_reference())
    listed = {name for _, names in rows for name in names}
    public = [module for modules, _ in rows for module in modules if module.__name__ != "useby.core.ext"]
    assert {name for module in public for name in getattr(module, "__all__", ())} - listed == set()


def test_the_command_line_page_names_every_command():
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    commands = [path.stem.rstrip("_") for path in (ROOT / "src/useby/cli/commands").glob("[a-z]*.py")]
    assert [name for name in commands if not re.search(rf"`{name}[` ]", page)] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [name_of(page) for page in PAGES[1:] if f"({name_of(page)})" not in readme] == []


def test_each_link_to_a_heading_finds_it():
    def headings(page):
        titles = re.findall(r"^#+ (.+)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text("utf-8"))
    ]
    assert [link for link in links if link[2] not in headings(link[0].parent / (link[1] or link[0].name))] == []


def causes_in_the_source():
    """Each word that the source can give as the reason for a miss, or for not storing a value."""
    positions = {"Verdict": 1, "Obstacle": 0, "_reject": 2}
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "src").rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    named = {}
    given = []
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
            if (name := ast.unparse(node.targets[0])).isupper():
                named.setdefault(name, []).append(node.value)
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if name in positions:
                given += node.args[positions[name] :][:1]
            if name in (*positions, "mark_uncacheable"):
                given += [keyword.value for keyword in node.keywords if keyword.arg == "cause"]
        elif isinstance(node, ast.FunctionDef) and node.name == "mark_uncacheable":
            given += [default for default in node.args.kw_defaults if default is not None]
    values = [value for node in given for value in named.get(ast.unparse(node), [node])]
    return {value.value for value in values if isinstance(value, ast.Constant) and value.value} | set(NOT_STORED)


def test_every_reason_for_a_miss_is_listed_with_a_remedy():
    page = (ROOT / "docs/guides/why-did-it-miss.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`[^|]+`) \| [^|]+ \| [^|]+ \|$", page, re.MULTILINE)
    assert {reason for row in rows for reason in re.findall(r"`([^`]+)`", row)} == causes_in_the_source()
