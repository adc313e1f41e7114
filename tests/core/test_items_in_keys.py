"""An identity or a setting that a function reads from a dict, a list or an object is in its key. Its data is not."""

import enum
import json
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import flask
import pytest
from shop import Shop
from ways import both

import useby

TOOL = '@cache.tool(volatility="static")\n'


@pytest.fixture
def store_url():
    """None of this depends on the store."""
    return "memory://"


def run(source, cache):
    module = {
        "__name__": "app",
        "cache": cache,
        "json": json,
        "enum": enum,
        "dataclass": dataclass,
        "NS": SimpleNamespace,
    }
    exec(source, module)
    return module


USER = "class User:\n  def __init__(self, name): self.name = name\n  def shown(self): return self.name\n"
SET = 'current["user"] = name'
# What is there at first, how a request says who is asking, and how the function reads that.
IDENTITIES = {
    "item": ("current = {}", SET, 'current["user"]'),
    "upper case": ('CONFIG = {"user": None}', "CONFIG.update(user=name)", 'CONFIG.get("user", "nobody")'),
    "nested": ('current = {"user": {}}', 'current["user"]["id"] = name', 'current["user"]["id"]'),
    "nested, replaced": ("current = {}", 'current["user"] = {"id": name}', 'current.get("user", {}).get("id")'),
    "by a helper": ("current = {}\ndef setting(key): return current[key]", SET, 'setting("user")'),
    "by a getter": ("current = {}\ndef context(): return current", SET, 'context()["user"]'),
    "passed on": ('current = {}\ndef who(context): return context["user"]', SET, "who(current)"),
    "aliased": ('current = {}\ndef who():\n  mine = current\n  return mine["user"]', SET, "who()"),
    "named key": ('current = {}\nKEY = "user"', SET, "current[KEY]"),
    "enum key": (
        "current = {}\nclass Key(enum.Enum):\n  USER = 1",
        "current[Key.USER] = name",
        "current[Key.USER]",
    ),
    "unpacked": ("current = {}", SET, '"{user}".format(**current)'),
    "given to a library": ("HEADERS = {}", 'HEADERS["Authorization"] = name', "json.dumps(HEADERS)"),
    "gone through": ("roles = []", "roles[:] = [name]", "[role for role in roles]"),
    "member": ("roles = set()", "roles.clear(); roles.add(name)", '"ann" if "ann" in roles else "bob"'),
    "a table, replaced": ('current = {}\nkey = len("")', 'current["names"] = {0: name}', 'current["names"][key]'),
    "as attributes": ("class Box(dict):\n  __getattr__ = dict.get\ncurrent = Box()", SET, "current.user"),
    "stack": ("users = []", "users.append(name)", "users[-1]"),
    "beside a counter": (
        'current = {"n": 0}\ndef who():\n  current["n"] += 1\n  return current["user"]',
        SET,
        "who()",
    ),
    "beside a memo": (
        'current = {}\ndef who(key="k"):\n  current[key] = 1\n  return current["user"]',
        SET,
        "who()",
    ),
    "copied to a result": (
        'current = {}\ndef who():\n  out = {}\n  out["user"] = current["user"]\n  return out',
        SET,
        "who()",
    ),
    "an object's dict": (
        "class App:\n  def __init__(self): self.data = {}\n  def login(self, name): self.data['user'] = name\n"
        "  def who(self): return self.data['user']\napp = App()",
        "app.login(name)",
        "app.who()",
    ),
    "an object as item": (f"{USER}current = {{}}", 'current["user"] = User(name)', 'current["user"].shown()'),
    "that object changed": (
        f'{USER}current = {{"user": User("")}}',
        'current["user"].name = name',
        'current["user"].name',
    ),
    "an object": (f'{USER}current = User("")', "current.name = name", "current.shown()"),
    "named by its key": ("state = {}", 'state["userId"] = name', 'state["userId"]'),
    "by a key further in": ('state = {"http": {}}', 'state["http"]["user"] = name', 'state["http"]["user"]'),
    "by an item's attribute": ("stack = []", "stack.append(NS(user=name))", "stack[-1].user"),
    "by a key that a helper takes": (
        "state = {}\ndef get(key): return state[key]",
        'state["user"] = name',
        'get("user")',
    ),
    "by a key of a whole dict": ("DEFAULTS = {}", 'DEFAULTS["model"] = name', "json.dumps(DEFAULTS)"),
    "by a key of an inner one": ('state = {"http": {}}', 'state["http"]["user"] = name', 'dict(state["http"])'),
    "by a key of an object's": ("app = NS(data={})", 'app.data["user"] = name', "json.dumps(app.data)"),
    "by an attribute": ("state = NS(tenant=None)", "state.tenant = name", "state.tenant"),
    "a namespace": ("current = NS(user=None)", "current.user = name", "current.user"),
}


@pytest.mark.parametrize("is_captured", [False, True], ids=["global", "captured"])
@pytest.mark.parametrize("kind", IDENTITIES)
def test_each_identity_has_its_own_entries(cache, kind, is_captured):
    before, login, expression = IDENTITIES[kind]
    source = f"{before}\ndef login(name): {login}\n{TOOL}def f(): return str({expression})\n"
    if is_captured:
        source = "def make():\n " + source.replace("\n", "\n ") + "return login, f\nlogin, f = make()"
    app = run(source, cache)
    seen = []
    for name in ("ann", "ann", "ann", "bob", "ann"):
        app["login"](name)
        assert name in app["f"]()
        seen.append(app["f"].result().source)
    app["login"]("bob")
    assert (seen, app["f"].result().source) == (["cached"] * 5, "cached")


DATA = {
    "computed key": ("stock[sku]", ""),
    "get": ("stock.get(sku, 0)", ""),
    "f-string key": ('stock.get(f"{sku}")', ""),
    "a table": ('db["stock"][sku]', ""),
    "by a helper": ("look_up(stock, sku)", "def look_up(table, key): return table[key]"),
    "by keyword": ("look_up(str(sku), table=stock)", 'def look_up(key, table): return table[f"{key}"]'),
    "scanned under tags": ("[n for name, n in stock.items() if name == sku][0]", ""),
    "a counter": ("count() or stock[sku]", 'def count(): calls["n"] += 1'),
    "a counter that is read": ("count() and stock[sku]", 'def count():\n  calls["n"] += 1\n  return calls["n"]'),
    "a log": ("log.append(sku) or len(log) and log[-1] and stock[sku]", ""),
    "a counter passed on": ("count(calls) or stock[sku]", 'def count(into): into["n"] = into["n"] + 1'),
    "a log passed on": ("note(log) or stock[sku]", "def note(into): into.append(json.dumps(into))"),
    "a memo": ('calls.setdefault("client", 1) and calls["client"] and stock[sku]', ""),
}


@pytest.mark.parametrize("kind", DATA)
def test_a_database_and_the_functions_own_counters_are_no_part_of_the_key(cache, kind):
    expression, helper = DATA[kind]
    app = run(
        f'stock = {{"A": 3, "B": 5}}\ndb = {{"stock": stock}}\ncalls = {{"n": 0}}\nlog = []\n{helper}\n'
        f'@cache.tool(volatility="static", reads="stock:{{sku}}")\ndef f(sku): return {expression}',
        cache,
    )
    assert (app["f"]("A"), app["f"]("B")) == (3, 5)
    app["stock"].update(A=2, B=4)
    cache.invalidate("stock:B")
    assert (app["f"]("A"), app["f"]("B")) == (3, 4)


# What is there at first, how it changes with no report, and how the function reads it.
SOURCES = {
    "item": ('db = {"n": 3}', 'db["n"] = 2', 'db["n"]'),
    "upper case": ('STOCK = {"kettle": 3}', 'STOCK["kettle"] = 2', 'STOCK["kettle"]'),
    "beside a setting": ('state = {"user": "ann", "n": 3}', 'state["n"] = 2', 'state["user"] and state["n"]'),
    "a list": ("level = [3]", "level[0] = 2", "level[0]"),
    "taken whole": ('row = {"n": 3}', 'row["n"] = 2', 'json.loads(json.dumps(row))["n"]'),
    "gone through": ("rows = [3]", "rows[:] = [2]", "sum(rows)"),
    "an attribute": ("fake = NS(level=3)", "fake.level = 2", "fake.level"),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_that_is_kept_in_memory_may_change_within_its_lifetime(cache, kind):
    before, change, expression = SOURCES[kind]
    body = f"{before}\ndef change(): {change}\n{TOOL}def f(): return {expression}\nreturn change, f"
    app = run("def make():\n " + body.replace("\n", "\n ") + "\nchange, f = make()", cache)
    assert app["f"]() == 3
    app["change"]()
    assert app["f"]() == 3


def test_an_answer_is_renewed_only_on_what_its_tools_give_the_present_user(cache):
    current = {}

    @cache.tool(volatility="static")
    def plan():
        return {"ann": "gold", "bob": "free", "cy": "free"}[current["user"]]

    @cache.answer(volatility="static", model="m", prompt="p")
    def ask():
        return f"You are on {plan()}."

    results = []
    for current["user"] in ("ann", "bob", "cy"):
        result = ask.result()
        results.append((result.data, result.source))
    assert results == [("You are on gold.", "live"), ("You are on free.", "live"), ("You are on free.", "renewed")]
    current["user"] = "dee"
    assert "content of current changed" in plan.explain().reason


@both
@pytest.mark.parametrize("is_put_back", [False, True])
async def test_a_value_is_not_stored_if_an_item_changed_while_it_was_made(cache, way, is_put_back):
    shop = Shop(cache, way)
    current = {"user": "ann"}

    @shop.tool()
    async def orders():
        await shop.step("before")
        name = current["user"]
        await shop.step("after")
        return name

    job, before = await shop.held_at("before", orders())
    current["user"] = "bob"
    assert await orders() == "bob"
    after = shop.gate("after")
    before.open()
    await after.reached()
    if is_put_back:
        current["user"] = "ann"
    after.open()
    assert await job == "bob"
    current["user"] = "ann"
    assert await orders() == "ann"


def test_an_answer_that_read_a_tool_under_two_users_is_not_stored(cache):
    current = {"user": "ann"}
    who = cache.tool(volatility="static", name="who")(lambda: current["user"])
    other_request = threading.Thread(target=current.update, kwargs={"user": "bob"})

    @cache.answer(volatility="static", model="m", prompt="p")
    def ask():
        first = who()
        other_request.start()
        other_request.join()
        return f"{first} {who()}"

    assert "a setting of a function that it called changed" in ask.result().reason


def test_an_item_that_no_result_depends_on_can_be_left_out(cache):
    useby.ignore_in_keys("x-item-trace")
    headers = {"x-item-trace": 1, "x-user": "ann"}
    send = cache.tool(volatility="static", name="send")(lambda: len(json.dumps(headers)))
    send()
    headers["x-item-trace"] = 2
    assert send.result().source == "cached"
    headers["x-user"] = "bob"
    assert send.result().source == "live"


def test_a_flask_application_that_keeps_its_user_in_a_dict(cache):
    app = flask.Flask("shop")
    current = {}
    orders = {"ann": [1], "bob": [2]}

    @cache.tool(volatility="static", reads="orders")
    def my_orders():
        return orders[current["user"]]

    app.before_request(lambda: current.update(user=flask.request.args["as"]))
    app.get("/")(lambda: {"orders": my_orders()})
    names = ["ann", "bob"] * 3
    assert [app.test_client().get(f"/?as={name}").json["orders"] for name in names] == [[1], [2]] * 3
    assert cache.stats()["functions"]["my_orders"]["hits"] == 4


def test_a_burst_of_hits_does_not_hide_a_new_token(cache):
    headers = {"Authorization": "a" * 30_000}
    send = cache.tool(volatility="static", name="send")(lambda: json.dumps(headers)[-3])
    assert {send() for _ in range(300)} == {"a"}
    headers["Authorization"] = "b" * 30_000
    assert send() == "b"


def test_a_counter_of_a_tool_that_a_constructor_defines_is_no_setting(cache):
    class Backend:
        def __init__(self):
            self.fetches = 0

            @cache.tool(volatility="static")
            def fetch():
                self.fetches += 1
                return 1

            self.fetch = fetch

    backend = Backend()
    ask = cache.answer(volatility="static", model="m", prompt="p", name="ask")(lambda: backend.fetch())
    assert [ask.result().source for _ in range(2)] == ["live", "cached"]


@pytest.mark.parametrize("holder", ["App()", "App"])
@pytest.mark.parametrize("call", ["f()", "define()()"])
def test_a_dict_of_settings_and_counters_may_be_replaced_in_its_object(cache, holder, call):
    app = run(
        f'class App:\n  session = None\napp = {holder}\ndef who():\n  app.session["n"] += 1\n'
        f'  return app.session["user"]\ndef define():\n {TOOL} def f(): return who()\n return f\nf = define()',
        cache,
    )
    for name in ("ann", "bob", "ann"):
        app["app"].session = {"n": 0, "user": name}
        assert [eval(call, app), eval(call, app)] == [name, name]
    assert app["app"].session["n"] == 0
