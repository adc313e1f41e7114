"""Block alignment."""

import random

import pytest

import useby
from useby.context import Block, BlockIndex


def docs(ids):
    return [(id, f"Text of {id}.") for id in ids]


def order(arrangement):
    return "".join(block.id for block in arrangement.blocks)


def test_the_longest_prefix_comes_first_and_the_ranking_is_restated():
    index = BlockIndex()
    index.arrange(docs("ax"))
    index.arrange(docs("bcdy"))
    arranged = index.arrange(docs("adecb"))
    assert (order(arranged), arranged.reused) == ("bcdae", 3)
    assert arranged.text.startswith("[b]\nText of b.\n\n[c]")
    assert arranged.text.endswith("most relevant first: [a] > [d] > [e] > [c] > [b]")


def test_what_the_conversation_holds_is_dropped_unless_it_changed():
    index = BlockIndex()
    history = [{"role": "user", "content": index.arrange(docs("abc")).text + "\nWhy?"}]
    arranged = index.arrange([*docs("da"), ("b", "Text of")], history=history)
    assert (order(arranged), arranged.held) == ("db", [Block("a", "Text of a.")])
    assert "[a]" in arranged.ranking
    assert index.arrange([("a", "New text."), *docs("bc")]).reused == 0


def test_tenants_share_nothing(cache):
    index = BlockIndex()
    for tenant, ids, reused in (("one", "abc", 0), ("two", "cba", 0), ("one", "cba", 3)):
        with cache.scope(tenant=tenant):
            assert index.arrange(docs(ids)).reused == reused


def test_it_forgets_when_the_provider_does(clock):
    index = BlockIndex(lifetime="5m", clock=clock)
    index.arrange(docs("abc"))
    clock.advance("4m")
    assert index.arrange(docs("xa")).reused == 1
    clock.advance("4m")
    arranged = index.arrange(docs("cba"))
    assert (order(arranged), arranged.reused) == ("acb", 1)
    clock.advance("5m")
    assert len(index) == 0


def test_it_is_bounded_and_what_it_claims_to_reuse_was_sent():
    chance, index, sent = random.Random(1), BlockIndex(max_blocks=60), set()
    for _ in range(500):
        ids = chance.sample("abcdefghijkl", chance.randrange(7))
        arranged = index.arrange(docs(ids))
        assert sorted(order(arranged)) == sorted(ids)
        assert not arranged.reused or order(arranged)[: arranged.reused] in sent
        assert len(index) <= 60
        sent |= {order(arranged)[:end] for end in range(8)}


def test_a_batch_is_sent_branch_by_branch():
    batch = [docs(ids) for ids in ("pab", "xyq", "bra", "", "ysx", "abp")]
    index = BlockIndex()
    scheduled = index.schedule(batch)
    positions = [item.position for item in scheduled]
    assert sorted(positions) == list(range(6))
    assert all(sorted(order(item)) == sorted(id for id, _ in batch[item.position]) for item in scheduled)
    assert sum(item.reused for item in scheduled) == 3 + 2 + 2
    assert abs(positions.index(1) - positions.index(4)) == 1
    assert index.schedule([docs("qyx")])[0].reused == 3


def test_documents_come_in_several_shapes():
    arranged = BlockIndex().arrange(["Plain.", {"id": 7, "text": "Dict."}, {"text": "Plain."}, Block("b", "Block.")])
    assert [block.text for block in arranged.blocks] == ["Plain.", "Dict.", "Block."]
    for bad in ("one document", [7]):
        with pytest.raises(useby.ContractError, match="document"):
            BlockIndex().arrange(bad)
