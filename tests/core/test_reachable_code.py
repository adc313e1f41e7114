"""The key covers the application's code and settings that a function can reach, and nothing else."""

import gc
import importlib
import json
import os
import sys
import weakref
from unittest import mock

import pytest

import useby

HEAD = (
    "import abc, dataclasses, enum, functools, json, os, sqlite3, types, typing, pydantic\nfrom wiring import cache\n"
)
TOOL = '@cache.tool(volatility="static")\n'
UNRELATED = "\ndef unrelated(): return OTHER\n"
CONFIG = "RATE = VAL\ndef rate(): return VAL\nclass Tax:\n  def rate(self): return VAL\ntax = Tax()\n"


@pytest.fixture
def store_url():
    """None of this depends on the store."""
    return "memory://"


@pytest.fixture
def deploy(cache, tmp_path, monkeypatch):
    """Writes an application's modules and imports them anew, as a restart would. It gives the module `app`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "wiring", wiring := type(sys)("wiring"))
    written = set()
    times = iter(range(1000))

    def deploy(app, on=cache, **others):
        wiring.cache = on
        for name, source in {"app": HEAD + app, **others}.items():
            path = tmp_path / f"{name}.py"
            path.write_text(source)
            os.utime(path, (at := next(times), at))
            sys.modules.pop(name, None)
            written.add(name)
        importlib.invalidate_caches()
        return importlib.import_module("app")

    yield deploy
    for name in written:
        sys.modules.pop(name, None)


def returning(expression, before=""):
    return f"{before}\n{TOOL}def f(): return {expression}\n"


EDITS = {
    "static method": returning(
        "Tax.rate()", "class Tax:\n  @staticmethod\n  def rate(): return VAL\n  def other(self): OTHER"
    ),
    "inherited property": returning(
        "B().rate", "class A(abc.ABC):\n  @property\n  def rate(self): return VAL\nclass B(A): ..."
    ),
    "class constant": returning("Settings.RATE", "class Settings:\n  RATE = VAL\n  UNUSED = OTHER"),
    "enum": returning("Model.BEST.value", "class Model(enum.Enum):\n  BEST = VAL"),
    "table": returning('TABLE["a"]()', 'TABLE = {"a": lambda: VAL}'),
    "registry": returning(
        'table["a"]()', "table = {}\ndef register(fn): table[fn.__name__] = fn\n@register\ndef a(): return VAL"
    ),
    "closures in a list": returning("steps[0]()", "def make(n): return lambda: n\nsteps = [make(VAL), make(40 - VAL)]"),
    "lower-case dict": returning('rates["vat"]', 'rates = {"vat": VAL}'),
    "dataclass": returning("s.rate", "@dataclasses.dataclass\nclass S:\n  rate: int\ns = S(VAL)"),
    "pydantic settings": returning(
        's.model_dump()["rate"]', "class S(pydantic.BaseModel):\n  rate: int\ns = S(rate=VAL)"
    ),
    "namespace": returning("s.tax.rate", "s = types.SimpleNamespace(tax=types.SimpleNamespace(rate=VAL))"),
    "object": returning(
        "s.get()", "class S:\n  def __init__(self, n): self.n = n\n  def get(self): return self.n\ns = S(VAL)"
    ),
    "slots": returning("s.n", "class S:\n  __slots__ = ('n',)\ns = S()\ns.n = VAL"),
    "getattr": returning(
        "S().go('x')", "class S:\n  def go(self, n): return getattr(self, 'on_' + n)()\n  def on_x(self): return VAL"
    ),
    "override": returning(
        "int(json.dumps(f, cls=E))", "class E(json.JSONEncoder):\n  def default(self, o): return VAL"
    ),
    "validator": returning(
        "M(n=0).n",
        "class M(pydantic.BaseModel):\n  n: int\n  @pydantic.field_validator('n')\n  def check(cls, n): return VAL",
    ),
    "nested description": returning(
        "int(Outer.model_json_schema()['$defs']['Inner']['properties']['n']['description'])",
        "class Inner(pydantic.BaseModel):\n  n: int = pydantic.Field(description='VAL')\n"
        "class Outer(pydantic.BaseModel):\n  inner: list[Inner] | None",
    ),
    "object that it writes to": returning(
        "s.go()",
        "class Db:\n  def add(self): return VAL\nclass S:\n  def go(self): return self.db.add()\ns = S()\ns.db = Db()",
    ),
    "lru_cache": returning("rate()", "@functools.lru_cache\ndef rate(): return VAL"),
    "singledispatch": returning(
        "rate(1)", "@functools.singledispatch\ndef rate(x): ...\n@rate.register\ndef _(x: int): return VAL"
    ),
    "module constant": returning("config.RATE", "import config"),
    "imported function": returning("rate()", "from config import rate"),
    "imported object": returning("tax.rate()", "from config import tax"),
    "import inside": f"{TOOL}def f():\n  from config import rate\n  return rate()\n",
    "self": "@dataclasses.dataclass\nclass S:\n  def rate(self): return VAL\n"
    f"  {TOOL}  def f(self): return self.rate()\nf = S().f",
    "argument": f"@dataclasses.dataclass\nclass S:\n  def rate(self): return VAL\n{TOOL}def g(s): return s.rate()\n"
    "f = types.SimpleNamespace(result=lambda: g.result(S()))",
    "ignored argument": "class S:\n  def rate(self): return VAL\n@cache.tool(volatility='static', ignore='s')\n"
    "def g(s): return s.rate()\nf = types.SimpleNamespace(result=lambda: g.result(S()))",
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_that_it_can_reach_misses_and_an_unrelated_one_hits(deploy, kind, caplog):
    def run(value, other):
        def filled(source):
            return source.replace("VAL", str(value)).replace("OTHER", str(other))

        config = CONFIG if kind == "import inside" else CONFIG + UNRELATED
        result = deploy(filled(EDITS[kind] + UNRELATED), config=filled(config)).f.result()
        return result.data, result.source

    assert [run(19, 1), run(19, 2), run(21, 2), run(19, 1)] == [
        (19, "live"),
        (19, "cached"),
        (21, "live"),
        (19, "cached"),
    ]
    assert not caplog.records


TEMPLATE = "string.Template('VAL')"
MADE = {
    "template": ("text", f"text = {TEMPLATE}"),
    "from a constant": ("text", "WORDS = 'VAL'\nUNUSED = OTHER\ntext: string.Template = string.Template(WORDS)"),
    "from another object": ("text", f"first = {TEMPLATE}\ntry:\n  text = copy.copy(first)\nexcept OSError: ..."),
    "set up afterwards": ("text", "text = string.Template('')\ntext.template = 'VAL'"),
    "set up by a method": ("text", "text = string.Template('')\ntext.__dict__.update(template='VAL')"),
    "by a factory": ("text", f"def make(): return {TEMPLATE}\ntext = make()"),
    "in a table": ("texts['en']", f"texts = {{'en': {TEMPLATE}}}"),
    "in a class": ("Bot.text", f"class Bot:\n  text = {TEMPLATE}\n  other = OTHER"),
    "in a service": (
        "bot.text",
        "class Bot:\n  def __init__(self, t): self.text = string.Template(t)\nbot = Bot('VAL')",
    ),
    "imported": ("words", "from prompts import text as words"),
    "imported by a star": ("text", "from prompts import *"),
    "in a module": ("prompts.text", "import prompts"),
}


@pytest.mark.parametrize("kind", MADE)
def test_an_edit_to_how_a_librarys_object_was_made_misses(deploy, kind):
    def run(value, other):
        def filled(source):
            return f"import copy, string\n{source}{UNRELATED}".replace("VAL", value).replace("OTHER", other)

        name, statements = MADE[kind]
        app = deploy(filled(returning(f"{name}.substitute()", statements)), prompts=filled(f"text = {TEMPLATE}"))
        result = app.f.result()
        return result.data, result.source

    assert [run("old", "1"), run("old", "2"), run("new", "2")] == [("old", "live"), ("old", "cached"), ("new", "live")]


def test_a_trace_id_that_only_a_clients_hook_reads_is_no_part_of_the_key(deploy):
    making = "import contextvars, threading\ntrace = contextvars.ContextVar('trace', default=0)\n"
    app = deploy(returning("client.name", making + "client = threading.Thread(name='a', args=[lambda: trace.get()])"))
    app.f()
    app.trace.set(1)
    assert app.f.result().source == "cached"


def test_an_object_made_before_its_file_was_edited_poisons_no_later_process(deploy, tmp_path):
    source = returning("text.substitute()", f"import string\ntext = {TEMPLATE}")
    running = deploy(source.replace("VAL", "old"))
    (tmp_path / "app.py").write_text(HEAD + source.replace("VAL", "new"))
    assert running.f() == "old"
    assert deploy(source.replace("VAL", "new")).f() == "new"


def test_an_edit_to_an_env_file_that_settings_are_read_from_misses(deploy, tmp_path):
    config = "class BaseSettings: ...\nclass Settings(BaseSettings):\n  text = open('.env').read()\n"

    def source(text):
        (tmp_path / ".env").write_text(text)
        os.utime(tmp_path / ".env", (0, 0))
        return deploy(returning("bool(Settings())", "from config import Settings"), config=config).f.result().source

    assert [source(text) for text in ("DB=prod", "DB=staging", "DB=prod")] == ["live", "live", "cached"]


@pytest.mark.parametrize(
    ("module", "name"),
    [("streamlit.runtime.state.session_state_proxy", "SessionStateProxy"), ("chainlit.user_session", "UserSession")],
)
def test_a_chat_frameworks_session_is_a_request_proxy(deploy, monkeypatch, module, name):
    library = type(sys)("chat_library")
    library.__spec__ = json.__spec__
    library.session = type(name, (), {"__module__": module, "user": "ann"})()
    monkeypatch.setitem(sys.modules, "chat_library", library)
    app = deploy(returning("chat_library.session.user", "import chat_library"))
    assert app.f() == "ann"
    library.session.user = "bob"
    assert app.f() == "bob"
    assert app.f.result().reason.startswith("request proxy")


STATE = f"""
from db import stock, shop
calls, count, client = [], 0, None

class Meter:
    def __init__(self): self.seen, self.last = 0, None
    def note(self, sku):
        self.seen += 1
        self.last = sku if self.last is None else self.last
meter = Meter()
totals = types.SimpleNamespace(reads=0, skus=[])

def tally(into, sku):
    into.reads += 1
    into.skus.append(sku)

def connect():
    global client, count
    client, count = client or Meter(), count + 1
    return client

{TOOL}def f(sku):
    calls.append(sku), meter.note(sku), connect(), tally(totals, sku)
    return stock[sku] + shop.level(sku)
"""
DB = """
stock = {"A": 5, "B": 5}
def sell(sku): stock[sku] -= 1
class Shop:
    def __init__(self): self.levels, self.sold = {"A": 0, "B": 0}, 0
    def level(self, sku): return self.levels[sku] + 0 * self.sold
    def sell(self, sku):
        self.levels[sku] -= 1
        self.sold += 1
shop = Shop()
"""


def test_state_is_no_part_of_the_key(deploy):
    assert deploy(STATE, db=DB).f.result("A").source == "live"
    app = deploy(STATE, db=DB)
    sys.modules["db"].sell("B")
    app.shop.sell("B")
    assert [app.f.result(sku).source for sku in "BAB"] == ["live", "cached", "cached"]


API = returning(
    "[api.price(), config.rate(), json.loads('1'), settings.rate]",
    "import config\nclass Api:\n  def price(self): return 20\napi = Api()\nsettings = types.SimpleNamespace(rate=2)",
)


@pytest.mark.parametrize("target", ["app.api", "app.api.price", "app.Api.price", "config.rate", "app.json.loads"])
def test_a_mock_is_served_neither_real_values_nor_to_the_real_code(deploy, target):
    app = deploy(API, config="def rate(): return 19")
    for fake in (-1, -2):
        with mock.patch(target, return_value=fake, **{"price.return_value": fake}):
            assert fake in app.f()
        assert [app.f() for _ in range(3)] == [[20, 19, 1, 2]] * 3


def test_a_setting_that_is_assigned_while_it_runs_is_noticed(deploy):
    app = deploy(API, config="def rate(): return 19")
    assert [app.f()[-1] for _ in range(3)] == [2] * 3
    app.settings.rate = 3
    assert app.f()[-1] == 3


def test_a_mock_far_down_a_large_application_poisons_nothing(deploy):
    chain = "".join(f"def step{n}(): return step{n + 1}()\n" for n in range(300))
    app = deploy(returning("step0()", chain + "def step300(): return 20"))
    app.f.explain()
    with mock.patch("app.step300", return_value=-1):
        assert app.f() == -1
    assert app.f() == 20


ENVIRONMENTS = {
    "in its module": returning("db.total_changes", "db = sqlite3.connect(os.environ['SHOP_DB'])"),
    "two modules away": returning("db.total_changes", "from db import db"),
    "in its body": returning("len(os.getenv('SHOP_DB'))"),
}


@pytest.mark.parametrize("where", ENVIRONMENTS)
def test_another_value_of_an_environment_variable_misses_unless_deploy_stands_for_it(
    deploy, monkeypatch, where, tmp_path
):
    def source(value, **options):
        monkeypatch.setenv("SHOP_DB", value)
        monkeypatch.setenv("SHOP_UNNAMED", os.urandom(4).hex())
        db = "import sqlite3, config\ndb = sqlite3.connect(config.DB)"
        app = deploy(ENVIRONMENTS[where], db=db, config="from os import getenv as env\nDB = env('SHOP_DB')", **options)
        return app.f.result().source

    with useby.Cache("sqlite:///store") as plain:
        assert [source(name, on=plain) for name in ("prod-7Qx", "staging", "prod-7Qx")] == ["live", "live", "cached"]
    assert not any(b"prod-7Qx" in file.read_bytes() for file in (tmp_path / "store").iterdir())
    with useby.Cache("memory://", deploy="7") as deployed:
        assert [source(name, on=deployed) for name in ("prod", "staging")] == ["live", "cached"]


def test_a_variable_that_the_body_reads_is_watched(deploy, monkeypatch):
    app = deploy(returning("env('SHOP_REGION')", "def env(name): return os.environ.get(name)"))
    assert [app.f() for _ in range(3)] == [None] * 3
    monkeypatch.setenv("SHOP_REGION", "eu")
    assert "environment variable SHOP_REGION changed" in app.f.explain().reason
    assert app.f() == "eu"


@pytest.mark.parametrize(
    ("expression", "source"),
    [
        ("datetime.date.today()", "live"),
        ("today()", "live"),
        ("time.strftime('%F')", "live"),
        ("Prompt().text", "live"),
        ("time.time() - time.perf_counter()", "cached"),
        ("datetime.date(2027, 1, 1).strftime('%F')", "cached"),
    ],
)
def test_an_answer_whose_code_reads_the_date_ends_at_midnight(deploy, clock, expression, source):
    app = deploy(
        "import datetime, time\nfrom dates import today\nclass Prompt:\n  text = property(lambda self: today())\n"
        f"@cache.answer(volatility='static', model='m', prompt='p')\ndef ask(): return str({expression})",
        dates="def today():\n  from datetime import datetime\n  return datetime.now()",
    )
    assert [app.ask.result().source for _ in range(2)] == ["live", "cached"]
    clock.advance("1d")
    assert app.ask.result().source == source


@pytest.mark.parametrize(
    ("zone", "before"),
    [
        ("ZoneInfo('Asia/Tokyo')", ""),
        ("ZoneInfo(settings.zone)", "settings = types.SimpleNamespace(zone='Asia/Tokyo')"),
        ("TOKYO", "TOKYO = ZoneInfo('Asia/Tokyo')"),
        ("JST", "JST = datetime.timezone(datetime.timedelta(hours=9))"),
    ],
)
def test_an_answer_that_reads_the_date_in_a_time_zone_ends_at_midnight_there(deploy, clock, zone, before):
    app = deploy(
        f"import datetime\nfrom zoneinfo import ZoneInfo\n{before}\n"
        f"@cache.answer(volatility='static', model='m', prompt='p')\n"
        f"def ask(): return str(datetime.datetime.now({zone}))"
    )
    clock.advance("899m")  # 23:59 in Tokyo
    assert [app.ask.result().source for _ in range(2)] == ["live", "cached"]
    clock.advance("2m")
    assert app.ask.result().source == "live"


def test_settings_too_deep_to_read_keep_entries_to_the_process_and_say_so(deploy, caplog):
    app = deploy(returning("len(nest)", "nest = len\nfor _ in range(50): nest = (nest,)"))
    assert [app.f.result().source for _ in range(2)] == ["live", "cached"]
    [record] = caplog.records
    assert "too deep" in record.message and "this process only" in record.message


@pytest.mark.parametrize(("recorded", "source"), [("vendored.py", "cached"), ("other.py", "live")])
def test_a_package_that_is_installed_beside_the_application_is_not_its_code(deploy, tmp_path, recorded, source):
    (tmp_path / "vendored-1.0.dist-info").mkdir()
    (tmp_path / "vendored-1.0.dist-info" / "RECORD").write_text(f"{recorded},sha256=x,1\r\n")
    app = returning("vendored.rate()", "import vendored")
    deploy(app, vendored="def rate(): return 1").f()
    assert deploy(app, vendored="def rate(): return 2").f.result().source == source


class Client:
    pass


@pytest.mark.parametrize("kind", [Client, list])
def test_a_captured_object_keeps_its_entries_for_as_long_as_it_lives(cache, kind):
    def source_with(client):
        return cache.tool(volatility="static", name="f")(lambda: client is None).result().source

    client = kind()
    assert source_with(client) == "live"
    gc.collect()
    assert source_with(client) == "cached"
    inside = Client()
    alive = weakref.ref(inside)
    assert source_with([inside] if kind is list else inside) == "live"
    del inside
    gc.collect()
    assert alive() is None
