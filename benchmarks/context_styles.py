"""Made-up coding traces in the styles of five kinds of agent, for `context.py`.

One script lists, searches, reads, runs and edits packages of Python's own library. It picks the files, names and lines
that it goes on to use at random from what it was shown, and never says beforehand which.
"""

import ast
import json
import random
import re
import sysconfig
from pathlib import Path

LIBRARY = Path(sysconfig.get_path("stdlib"))
# The rules were developed on email, asyncio, unittest and multiprocessing, and not on these.
PACKAGES = ("importlib", "logging", "http", "wsgiref", "urllib", "json", "ctypes", "re")
SYSTEM = "You are a coding agent. Work in small steps, and check each change by running the tests.\n" * 50
SYMPTOM = "It gives the wrong result for empty input since the last release. Please find the cause and fix it. " * 6


def numbered(form, lines, first):
    return "\n".join(form.format(number, line) for number, line in enumerate(lines, first))


class Editor:
    """A tool for each job, absolute paths, and arrows after line numbers."""

    def run(self, command, output):
        return "Bash", {"command": command}, output

    def list(self, folder, names):
        return "LS", {"path": f"/repo/{folder}"}, f"- /repo/{folder}/\n" + "\n".join(f"  - {name}" for name in names)

    def search(self, word, hits):
        return "Grep", {"pattern": word}, "\n".join(f"/repo/{path}:{number}:{line}" for path, number, line in hits)

    def read(self, path, lines, first, is_part):
        part = {"offset": first, "limit": len(lines)} if is_part else {}
        return "Read", {"file_path": f"/repo/{path}", **part}, numbered("{:6}→{}", lines, first)

    def edit(self, path, old, new):
        return "Edit", {"file_path": f"/repo/{path}", "old_string": old, "new_string": new}, "The file was updated."


class Shell:
    """One tool that takes an argument list, and answers in JSON."""

    def run(self, command, output):
        result = {"output": output, "metadata": {"exit_code": 0, "duration_seconds": 0.1}}
        return "shell", {"command": ["bash", "-lc", command], "workdir": "/repo"}, json.dumps(result)

    def list(self, folder, names):
        rows = (f"-rw-r--r-- 1 root root {len(name) * 997:6} Mar  3 10:15 {name}" for name in names)
        return self.run(f"ls -la {folder}", "total 420\n" + "\n".join(rows))

    def search(self, word, hits):
        return self.run(f"rg -n {word}", "\n".join(f"{path}:{number}:{line}" for path, number, line in hits))

    def read(self, path, lines, first, is_part):
        span = f"sed -n '{first},{first + len(lines) - 1}p'"
        if is_part:
            return self.run(f"nl -ba {path} | {span}", numbered("{:6}\t{}", lines, first))
        return self.run(f"{span} {path}", "\n".join(lines))

    def edit(self, path, old, new):
        changes = [sign + line for sign, text in (("-", old), ("+", new)) for line in text.split("\n")]
        patch = "\n".join(["*** Begin Patch", f"*** Update File: {path}", "@@", *changes, "*** End Patch"])
        return "apply_patch", {"input": patch}, "Done!"


class Tagged(Shell):
    """One tool that takes a command line, and answers between tags."""

    def run(self, command, output):
        return "bash", {"command": command}, f"<returncode>0</returncode>\n<output>\n{output}\n</output>"

    def list(self, folder, names):
        return self.run(f"tree {folder}", f"{folder}\n" + "\n".join(f"├── {name}" for name in names))

    def read(self, path, lines, first, is_part):
        command = f"sed -n '{first},{first + len(lines) - 1}p' {path}" if is_part else f"cat {path} | head -400"
        return self.run(f"cd /repo && {command}", "\n".join(lines))


class Grouped(Editor):
    """Files without line numbers, and matches under each file's name."""

    def run(self, command, output):
        return "run_shell_command", {"command": command}, f"Command: {command}\nStdout: {output}\nExit Code: 0"

    def list(self, folder, names):
        return "list_directory", {"path": folder}, f"Directory listing for {folder}:\n" + "\n".join(names)

    def search(self, word, hits):
        rows = [f'Found {len(hits)} matches for pattern "{word}":']
        for at, (path, number, line) in enumerate(hits):
            rows += [f"---\nFile: {path}"] * (at == 0 or hits[at - 1][0] != path) + [f"L{number}: {line.strip()}"]
        return "search_file_content", {"pattern": word, "path": "."}, "\n".join(rows)

    def read(self, path, lines, first, is_part):
        part = {"offset": first - 1, "limit": len(lines)} if is_part else {}
        return "read_file", {"absolute_path": f"/repo/{path}", **part}, "\n".join(lines)


class Barred(Editor):
    """Bars after padded line numbers, and listings in JSON."""

    def list(self, folder, names):
        return "list_files", {"dir": folder}, json.dumps([{"name": name, "type": "file"} for name in names], indent=2)

    def read(self, path, lines, first, is_part):
        part = {"startLine": first, "endLine": first + len(lines) - 1} if is_part else {}
        return "read", {"filePath": path, **part}, f"<file>\n{numbered('{:05}| {}', lines, first)}\n</file>"


STYLES = (Editor, Shell, Tagged, Grouped, Barred)


def script(style, package, chance):
    """The task's words, then each call with its output."""
    files = {f"{package}/{path.name}": path.read_text("utf-8") for path in sorted((LIBRARY / package).glob("*.py"))}
    lines = {path: text.split("\n") for path, text in files.items()}
    path = chance.choice([path for path in files if len(lines[path]) > 300])
    functions = [node for node in ast.walk(ast.parse(files[path])) if isinstance(node, ast.FunctionDef)]
    functions = [node for node in functions if 8 < node.end_lineno - node.lineno < 50 and node.name[:2] != "__"]
    named = chance.choice(functions)

    def search(word):
        hits = [(p, n, line) for p in files for n, line in enumerate(lines[p], 1) if word in line]
        return style.search(word, hits[:60])

    def read(path, first, count, is_part=False):
        return style.read(path, lines[path][first - 1 : first - 1 + count], first, is_part)

    def test(failures):
        rows = [f"tests/test_{package}.py::test_{node.name.strip('_')} PASSED" for node in functions]
        rows += [f"FAILED tests/test_{package}.py::test_{name}_empty - AssertionError" for name in failures]
        return style.run("pytest -v", "\n".join(["== test session starts ==", *rows, f"{len(failures)} failed"]))

    yield f"There is a bug around `{named.name}` in the {package} package. {SYMPTOM}"
    yield style.list(package, [name.partition("/")[2] for name in files])
    yield search(named.name)
    start = max(1, named.lineno - 200)
    yield read(path, start, 400, start > 1)
    near = [node for node in functions if start <= node.lineno and node.end_lineno < start + 400]
    for number, target in enumerate([named, chance.choice(near), chance.choice(near)]):
        body = lines[path][target.lineno - 1 : target.end_lineno]
        yield read(chance.choice(list(files)), 1, 400)
        yield search(chance.choice(re.findall(r"\b\w+_\w+", "\n".join(body)) or [target.name]))
        yield test([target.name])
        yield style.run(f"pytest tests/test_{package}.py::test_{target.name}_empty", "1 failed")
        if number < 2:  # the last edit is made from the first long read alone
            yield read(path, max(1, target.lineno - 5), len(body) + 10, True)
        at = chance.randrange(len(body) - 4)
        old = "\n".join(body[at : at + 4])
        yield style.edit(path, old, f"{old}\n        # Empty input is allowed.")
    yield test([])


def trace(style, package):
    said, *steps = script(style(), package, random.Random(f"{style.__name__} {package}"))
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": said}]
    for number, (name, arguments, output) in enumerate(steps):
        call = {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": "Let me look at that next.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    return [*messages, {"role": "assistant", "content": "It is fixed."}]


def traces(packages):
    return {style.__name__: [trace(style, package) for package in packages] for style in STYLES}
