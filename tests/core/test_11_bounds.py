"""Promise 11: everything is bounded."""

import pytest

import useby


def test_circular_and_endlessly_shared_arguments_are_refused_and_not_unrolled(cache):
    echo = cache.tool(volatility="static", name="echo")(lambda tree: 1)
    circular = {"children": []}
    circular["children"] += [{"parent": circular}, {"parent": circular}]
    shared = []
    for _ in range(80):
        shared = [shared, shared]
    for tree in (circular, shared):
        for call in (echo, echo.result):
            with pytest.raises(useby.ContractError, match="nested more than 64"):
                call(tree)
