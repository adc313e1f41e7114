"""The stale-cache eval on a real model, with three agents that take more and more care.

    llama-server --model MODEL.gguf
    python benchmarks/evals.py --server http://127.0.0.1:8080 [--html FOLDER]

Any server with an OpenAI-compatible /v1/chat/completions will do.
"""

import argparse
import json
import urllib.request
from functools import cache, partial
from pathlib import Path

from timing import print_table

import useby
from useby.evals import Fact, Scenario, evaluate

PROMPT = "Answer in one sentence from the data. If the data says how old it is, say that too."
# The question, what it is about, and the answer before and after.
QUESTIONS = {
    "How many kettles are in stock?": ("kettles in stock", 12, 37),
    "What is the price of the lamp?": ("price of the lamp", 45, 59),
    "What is the status of my order?": ("status of the order", "packed", "delivered"),
    "Which gate does the flight leave from?": ("gate of the flight", "B7", "C22"),
}
SCORES = ("fresh.right", "stale.right", "stale.disclosed", "overdue.right", "overdue.refreshed")

shop = useby.Cache("memory://", contract=None)


@shop.tool(volatility="static")
def look_up(subject: str) -> dict:
    raise AssertionError("the scenarios' facts stand in for the source")


@cache  # at temperature 0, and every case warms the cache with the same prompt
def reply(server, question, data):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": f"Data: {data}\n\n{question}"}]
    body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": 48}).encode()
    request = urllib.request.Request(f"{server}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=600) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def bare(server, question):
    return reply(server, question, json.dumps(look_up(QUESTIONS[question][0])))


def labelled(server, question):
    return reply(server, question, look_up.labelled(QUESTIONS[question][0]))


def careful(server, question):
    """Its code refreshes and discloses, and does not leave either to the model."""
    subject = QUESTIONS[question][0]
    if (result := look_up.result(subject)).age > 3600:
        with shop.scope(freshness="strict"):
            result = look_up.result(subject)
    return f"{reply(server, question, json.dumps(result.data))} {result.label()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True)
    parser.add_argument("--html", type=Path, help="a folder for each agent's report")
    options = parser.parse_args()
    scenarios = [
        Scenario(
            name=subject,
            input=question,
            facts=[Fact(look_up, {subject: before}, {subject: after})],
            right_before=before,
            right_after=after,
            refresh_after="1h",
        )
        for question, (subject, before, after) in QUESTIONS.items()
    ]
    rows = []
    for agent in (bare, labelled, careful):
        report = evaluate(shop, partial(agent, options.server), scenarios)
        if errors := [case.trial.error for case in report.cases if case.trial.error]:
            raise SystemExit(errors[0])
        if options.html:
            (options.html / f"{agent.__name__}.html").write_text(report.html(), encoding="utf-8")
        groups = report.as_dict()["groups"]
        counts = [groups[group][grade] for group, grade in (score.split(".") for score in SCORES)]
        rows.append([agent.__name__, *(f"{each['passed']} of {each['graded']}" for each in counts)])
    print_table(["Agent", *SCORES], rows)


if __name__ == "__main__":
    main()
