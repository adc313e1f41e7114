"""Points a program at a gateway, by its environment and its arguments. No file of the user's is changed.

The rule: a request still goes where it would have gone. If the program is already set to use another server, that
server becomes the upstream, so that its key is never sent to anyone else.
"""

import json
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from useby.core.errors import ContractError
from useby.gateway.settings import PROVIDERS

# By variable: its provider, and what its readers expect after that provider's host.
_VARIABLES = {
    "OPENAI_BASE_URL": ("openai", "/v1"),
    "OPENAI_API_BASE": ("openai", "/v1"),
    "ANTHROPIC_BASE_URL": ("anthropic", ""),
    "ANTHROPIC_API_BASE": ("anthropic", ""),
    "GOOGLE_GEMINI_BASE_URL": ("gemini", ""),
    "GEMINI_API_BASE": ("gemini", "/v1beta"),
}
_IN_ENV_FILE = re.compile(rf"""^[ \t]*(?:export[ \t]+)?({"|".join(_VARIABLES)})[ \t]*=[ \t]*["']?([^\s"'#]+)""", re.M)
_OPENCODE_PROVIDERS = {"openai": ("openai", "/v1"), "anthropic": ("anthropic", "/v1"), "google": ("gemini", "/v1beta")}
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_ASKING_SECONDS = 60


class Program:
    """A command that is about to be launched. Any program that reads the usual variables needs no more than this.

    Attributes:
        upstreams: The servers that it was set to use in place of the providers, by the name that each is given.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.upstreams: dict[str, str] = {}
        self._command = list(command)
        self._environment = dict(environment)
        self._paths: dict[str, str] = {}  # by variable, what follows the gateway's address
        for variable, (provider, suffix) in _VARIABLES.items():
            if url := self._environment.get(variable, "").strip():
                self._paths[variable] = self._path_to(url, provider, suffix)
        for variable, (provider, suffix) in _VARIABLES.items():
            self._paths.setdefault(variable, f"/{provider}{suffix}")

    def pointed_at(self, gateway: str) -> tuple[list[str], dict[str, str]]:
        """The command and the environment with which it sends its requests to the gateway at this address."""
        environment = self._environment | {variable: gateway + path for variable, path in self._paths.items()}
        if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
            exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
            if exempt != "*":
                hosts = ",".join(filter(None, [exempt, urlsplit(gateway).hostname]))
                environment |= {"no_proxy": hosts, "NO_PROXY": hosts}
        return list(self._command), environment

    def _path_to(self, url: str, name: str, suffix: str = "") -> str:
        """The gateway's path that leads to a base URL. It adds an upstream, under `name` if that is free."""
        url = url.rstrip("/")
        base = url.removesuffix(suffix)
        free = name
        while self.upstreams.setdefault(free, base) != base:
            free = f"{name}-{len(self.upstreams)}"
        return f"/{free}{url.removeprefix(base)}"

    def _ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run the program itself with other arguments, to learn how it is set up."""
        try:
            return subprocess.run(
                [self._command[0], *arguments],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_ASKING_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ContractError(f"Cannot ask {self._command[0]} how it is set up: {error}.") from None


class ClaudeCode(Program):
    """Behind any other host, it loads every MCP tool's schema into each prompt, unless it is told not to."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__(command, environment)
        if self.upstreams.get("anthropic", PROVIDERS["anthropic"]) == PROVIDERS["anthropic"]:
            self._environment.setdefault("ENABLE_TOOL_SEARCH", "true")


class Codex(Program):
    """Codex takes its server from config.toml, whose values `-c` overrides."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__(command, environment)
        config = self._config()
        provider = config.get("model_provider", "openai")
        if provider == "openai":
            self._setting = "openai_base_url"
            if url := config.get("openai_base_url"):
                self._path = self._path_to(str(url), "codex")
            elif self._uses_chatgpt():
                self._path = self._path_to(_CHATGPT, "chatgpt")
            else:
                self._path = self._paths["OPENAI_BASE_URL"]
        elif url := config.get("model_providers", {}).get(provider, {}).get("base_url"):
            self._setting = f"model_providers.{provider}.base_url"
            self._path = self._path_to(str(url), "codex")
        else:
            raise ContractError(f"Codex's provider {provider!r} has no base_url in config.toml, so it cannot be moved.")

    def pointed_at(self, gateway: str) -> tuple[list[str], dict[str, str]]:
        command, environment = super().pointed_at(gateway)
        # Codex keeps only one group of overrides, that of the innermost subcommand, and in it the last one wins.
        overrides = self._values_of("-c", "--config")
        after = max(overrides, default=0) + 1
        command[after:after] = ["-c", f"{self._setting}={json.dumps(gateway + self._path)}"]
        return command, environment

    def _config(self) -> dict[str, Any]:
        """The user's config.toml, under the chosen profile and the command's own overrides."""
        home = Path(self._environment.get("CODEX_HOME") or Path(self._environment.get("HOME", "~"), ".codex"))
        config = _toml_in(home.expanduser() / "config.toml")
        for profile in self._values_of("-p", "--profile").values() or [config.get("profile")]:
            _merge(config, config.get("profiles", {}).get(profile, {}))
            _merge(config, _toml_in(home.expanduser() / f"{profile}.config.toml"))
        for override in self._values_of("-c", "--config").values():
            key, _, value = override.partition("=")
            try:
                _merge(config, tomllib.loads(override))
            except tomllib.TOMLDecodeError:  # Codex then takes the value as text
                _merge(config, _nested(key.strip().split("."), value.strip()))
        return config

    def _values_of(self, short: str, long: str) -> dict[int, str]:
        """An option's values, by their place in the command."""
        values = {}
        for place, word in enumerate(self._command):
            if word == "--":
                break
            if word.startswith(f"{long}="):
                values[place] = word.partition("=")[2]
            elif place and self._command[place - 1] in (short, long):
                values[place] = word
        return values

    def _uses_chatgpt(self) -> bool:
        """A subscription has a server of its own."""
        if self._environment.get("CODEX_API_KEY"):
            return False
        status = self._ask("login", "status")
        return "ChatGPT" in status.stdout + status.stderr


class Opencode(Program):
    """opencode merges several files, so it is asked for the result. A variable then overrides each provider's URL."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__(command, environment)
        try:
            self._config: dict[str, Any] = json.loads(self._environment.get("OPENCODE_CONFIG_CONTENT") or "{}")
            providers = json.loads(self._ask("debug", "config").stdout).get("provider", {})
        except ValueError:
            raise ContractError("`opencode debug config` failed, or OPENCODE_CONFIG_CONTENT is not JSON.") from None
        self._providers = {id: f"/{name}{suffix}" for id, (name, suffix) in _OPENCODE_PROVIDERS.items()}
        for number, (id, provider) in enumerate(providers.items(), 1):
            if url := provider.get("options", {}).get("baseURL"):
                self._providers[id] = self._path_to(url, f"opencode-{number}")

    def pointed_at(self, gateway: str) -> tuple[list[str], dict[str, str]]:
        command, environment = super().pointed_at(gateway)
        for id, path in self._providers.items():
            _merge(self._config, _nested(["provider", id, "options", "baseURL"], gateway + path))
        return command, environment | {"OPENCODE_CONFIG_CONTENT": json.dumps(self._config)}


def program_for(command: Sequence[str], environment: Mapping[str, str]) -> Program:
    """The program that a command runs, going by its name. It is an error if there is none."""
    if shutil.which(command[0], path=environment.get("PATH", os.defpath)) is None:
        raise ContractError(f"There is no program {command[0]!r} that can be run.")
    kinds = {"claude": ClaudeCode, "codex": Codex, "opencode": Opencode}
    return kinds.get(Path(command[0]).stem.lower(), Program)(command, environment)


def check_env_file(environment: Mapping[str, str], upstreams: Mapping[str, str]) -> None:
    """Refuse to launch if the nearest `.env` file names a server that the gateway would replace with a provider's.

    The gateway's variables win over that file. Only the program knows whether it reads it, so useby does not guess.
    """
    here = Path.cwd()
    path = next((folder / ".env" for folder in (here, *here.parents) if (folder / ".env").is_file()), None)
    if path is None or not os.access(path, os.R_OK):
        return
    for variable, url in _IN_ENV_FILE.findall(path.read_text(encoding="utf-8-sig", errors="replace")):
        provider, _ = _VARIABLES[variable]
        is_settled = environment.get(variable, "").strip() or upstreams[provider] != PROVIDERS[provider]
        if not is_settled and not f"{url}/".startswith(f"{PROVIDERS[provider]}/"):
            raise ContractError(
                f"{path} sets {variable}, but the gateway would send those requests, and their key, to "
                f"{PROVIDERS[provider]}. Export {variable} with the URL that you mean, "
                f"or give --upstream {provider}=URL."
            )


def _toml_in(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ContractError(f"Cannot read {path}: {error}.") from None


def _nested(keys: Sequence[str], value: object) -> dict[str, Any]:
    return {keys[0]: _nested(keys[1:], value) if keys[1:] else value}


def _merge(into: dict[str, Any], more: Mapping[str, Any]) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        else:
            into[key] = value
