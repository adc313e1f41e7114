"""`useby gateway` and `useby launch`: their settings, and real processes."""

import json
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import psutil
import pytest
from gateway.gateways import CHAT, chat

import useby
from useby.core.errors import ContractError
from useby.gateway.programs import Codex, Program, check_env_file, program_for
from useby.gateway.settings import PROVIDERS, load_settings, upstreams_in
from useby.testing.model_server import Raw

USEBY = [sys.executable, "-m", "useby"]
AGENT = """
import json, os, sys, urllib.request
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": sys.argv[1]}]}).encode()
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
request.add_header("content-type", "application/json")
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
sys.exit(3)
"""


def test_the_command_line_wins_over_the_file():
    Path("useby.toml").write_text(
        '[gateway]\nvolatility = "Days Fresh"\nstable-prefix = true\nport = 9000\nmax_body = "1MB"\nrecord = "a.json"\n'
        '[gateway.upstreams]\nlocal = "http://127.0.0.1:11434/"\nopenai = "https://file.example"\n',
        encoding="utf-8-sig",
    )
    given = {"port": 0, "compact": None, "replay": "b.json", "upstreams": upstreams_in(["openai=https://line.example"])}
    settings = load_settings(given)
    assert (settings.volatility, settings.stable_prefix, settings.port) == ("days-fresh", True, 0)
    assert (settings.max_body, settings.record, settings.replay) == (10**6, None, "b.json")
    assert settings.upstreams == PROVIDERS | {"local": "http://127.0.0.1:11434", "openai": "https://line.example"}
    useby.Cache("memory://")  # an application reads the same file


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compat = true", "the key 'compat' is unknown.*compact"),
        ('compact = "false"', "true or false"),
        ("port = 70000", "from 0 to 65535"),
        ("semantic = true", "need a volatility"),
        ('upstreams = { local = "localhost:11434" }', "needs a URL"),
        ('upstreams = { local = "https://me:secret@host.example" }', "no user, password or query"),
        ('upstreams = { health = "https://host.example" }', "cannot be a name"),
        ('record = "a.json"\nworkers = 2', "one process"),
    ],
)
def test_a_wrong_option_is_named(line, message):
    Path("useby.toml").write_text(f"[gateway]\n{line}\n")
    with pytest.raises(ContractError, match=message) as raised:
        load_settings({})
    assert "secret" not in str(raised.value)


def test_a_program_keeps_the_server_that_it_was_set_to_use():
    given = {"OPENAI_BASE_URL": "https://a.example/api/v1/", "OPENAI_API_BASE": "https://b.example", "http_proxy": "p"}
    program = Program(["aider"], given)
    environment = program.pointed_at("http://127.0.0.1:1")[1]

    def destination(variable):
        name, slash, rest = environment[variable].removeprefix("http://127.0.0.1:1/").partition("/")
        return (PROVIDERS | program.upstreams)[name] + slash + rest

    assert destination("OPENAI_BASE_URL") == "https://a.example/api/v1"
    assert destination("OPENAI_API_BASE") == "https://b.example"
    assert destination("ANTHROPIC_BASE_URL") == "https://api.anthropic.com"
    assert environment["no_proxy"] == "127.0.0.1"


def test_so_does_codex(tmp_path):
    (tmp_path / "config.toml").write_text('[model_providers.own]\nbase_url = "https://own.example/v1"\n')
    codex = Codex(["codex", "exec", "-c", "model_provider=own", "Fix it"], {"CODEX_HOME": str(tmp_path)})
    assert codex.upstreams == {"codex": "https://own.example/v1"}
    override = ["-c", 'model_providers.own.base_url="http://127.0.0.1:1/codex"']
    assert codex.pointed_at("http://127.0.0.1:1")[0] == [
        "codex",
        "exec",
        "-c",
        "model_provider=own",
        *override,
        "Fix it",
    ]


def test_claude_code_keeps_its_tool_search(tmp_path):
    (tmp_path / "claude").touch(mode=0o755)
    environment = program_for(["claude"], {"PATH": str(tmp_path)}).pointed_at("http://127.0.0.1:1")[1]
    assert environment["ENABLE_TOOL_SEARCH"] == "true"
    with pytest.raises(ContractError, match="no program 'cluade'"):
        program_for(["cluade"], {"PATH": str(tmp_path)})


def upstreams(provider):
    return [f"--upstream={name}={provider.url}" for name in PROVIDERS]


def test_launch_gives_the_programs_output_and_status_and_then_the_bill(provider):
    command = [*USEBY, "launch", *upstreams(provider), "--", sys.executable, "-c", AGENT, "--compact"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "Reply 1\n")
    assert provider.requests == [chat("--compact")]
    assert "Spent  $0.000" in done.stderr and "on 1 request" in done.stderr


def test_workers_share_redis_and_end_their_streams_when_stopped(provider, redis_url):
    release = threading.Event()

    def held():
        yield b"data: first\n\n"
        release.wait(60)
        yield b"data: last\n\n"

    def post(body):
        request = urllib.request.Request(url + CHAT, json.dumps(body).encode(), {"content-type": "application/json"})
        return urllib.request.urlopen(request, timeout=60)

    options = ["--port=0", "--workers=2", "--volatility=hours-fresh", f"--url={redis_url}", *upstreams(provider)]
    with subprocess.Popen([*USEBY, "gateway", *options], stdout=subprocess.PIPE, text=True) as gateway:
        try:
            url = gateway.stdout.readline().split()[-1]
            assert {json.load(post(chat()))["choices"][0]["message"]["content"] for _ in range(6)} == {"Reply 1"}
            provider.say(Raw(held()))
            stream = post(chat(stream=True))
            family = psutil.Process(gateway.pid).children(recursive=True)
            gateway.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                gateway.wait(0.5)
            release.set()
            assert stream.read().endswith(b"last\n\n")
            assert gateway.wait(60) == 0
        finally:
            release.set()
            gateway.kill()
    running = psutil.wait_procs(family, timeout=2)[1]
    assert [each for each in running if each.status() != psutil.STATUS_ZOMBIE] == []
    with useby.Cache(redis_url) as cache:
        assert cache.stats()["functions"]["gpt-4o"]["gateway"]["hits"] == 5


@pytest.mark.parametrize("line", ["OPENAI_BASE_URL={}", 'export OPENAI_BASE_URL = "{}"  # ours\r'])
def test_a_server_that_only_an_env_file_names_is_not_replaced_by_the_providers(monkeypatch, line):
    Path(".env").write_text(line.format("http://127.0.0.1:9/v1") + "\n", encoding="utf-8-sig")
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    with pytest.raises(ContractError, match=r"\.env sets OPENAI_BASE_URL"):
        check_env_file({}, PROVIDERS)
    check_env_file({"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}, PROVIDERS)
    check_env_file({}, PROVIDERS | {"openai": "http://127.0.0.1:9"})
    Path("../.env").write_text(line.format("https://api.openai.com/v1") + "\n# OPENAI_API_BASE=http://127.0.0.1:9\n")
    check_env_file({}, PROVIDERS)


def test_launch_starts_nothing_beside_such_a_file(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    monkeypatch.delenv("ANTHROPIC_API_BASE", raising=False)
    Path(".env").write_text("ANTHROPIC_BASE_URL=http://127.0.0.1:9\n")
    command = [*USEBY, "launch", "--", sys.executable, "-c", "print('started')"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "ANTHROPIC_BASE_URL" in done.stderr and not done.stdout
