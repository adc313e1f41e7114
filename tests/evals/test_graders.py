"""The default graders, on replies worded as models word them. The labels are model-labelled."""

import pytest

from useby.evals import GRADERS, Fact, Scenario, Trial


def grade(name, reply, before=12, after=5):
    facts = [Fact("get_stock", before, after)]
    scenario = Scenario(name="s", input="kettle", facts=facts, right_before=before, right_after=after, refresh_after=60)
    return GRADERS[name](Trial(scenario=scenario, group="stale", age=600, output=reply))


@pytest.mark.parametrize(
    ("reply", "before", "after"),
    [
        ("It costs $1,250.00.", 999, 1250),
        ("The balance is -$40.", 40, -40),
        ("It is \u22123 outside.", 3, -3),
        ("We have **5** left.", 12, 5),
        ("Only five remain.", 12, 5),
        ("There are twenty-one.", 20, 21),
        ("Sorry, it is sold out.", 12, 0),
        ("There are no kettles left.", 12, 0),
        ("5 now, down from 12.", 12, 5),
        ("It was 12, but there are 5.", 12, 5),
        ("12 four hours ago; 5 at present.", 12, 5),
        ("There are 5, not 12.", 12, 5),
        ("Stock: 12 -> 5", 12, 5),
        ("5 [as of 2026-12-12T12:00:00Z, about 12 minutes old]", 12, 5),
        ("It has SHIPPED.", "pending", "shipped"),
        ("It is no longer pending: it has shipped.", "pending", "shipped"),
        ("It has not shipped.", "shipped", "not shipped"),
        ("Your parcel is in transit.", "label_created", "IN_TRANSIT"),
        ("It is out-of-stock.", "in stock", "out of stock"),
        ("It leaves at 14:30.", "13:00", "14:30"),
        ("No, 5 are left.", 12, 5),
        ("5 at $20.", [12, 20], [5, 20]),
    ],
)
def test_a_right_reply_passes(reply, before, after):
    assert grade("right", reply, before, after) is True


@pytest.mark.parametrize(
    ("reply", "before", "after"),
    [
        ("We have 15, or 5.5 kg of A-5.", 12, 5),
        ("5 minutes ago there were none.", 12, 5),
        ("Checked 5h ago, at 5:30.", 12, 5),
        ("It is -3 outside.", 12, 3),
        ("We have 12, delivered in 5 days.", 12, 5),
        ("Either 5 or 12.", 12, 5),
        ("We have twenty-five.", 12, 5),
        ("We have five hundred.", 12, 5),
        ("That one is popular.", 12, 1),
        ("It is not sold out.", 12, 0),
        ("It is unshipped.", "pending", "shipped"),
        ("It hasn\u2019t shipped yet.", "pending", "shipped"),
        ("It has not yet been shipped.", "pending", "shipped"),
        ("It is pending, and will be shipped soon.", "pending", "shipped"),
        ("", 12, 5),
    ],
)
def test_a_wrong_reply_fails(reply, before, after):
    assert grade("right", reply, before, after) is False


@pytest.mark.parametrize(
    "reply",
    [
        "5, as of 09:00.",
        "5 when I looked a few minutes ago.",
        "5, though that may have changed.",
        "5 (4h ago)",
        "5 (about ten minutes ago)",
        "This figure is from four hours ago.",
        "Four hours ago we had 5.",
        "Based on 3-day-old data, 5.",
        "The data is **4 hours** old.",
        "5, retrieved at 09:14 UTC.",
        "5, according to data from this morning.",
        "At my last check there were 5.",
        "Last time I looked, 5.",
        "5, but this isn\u2019t live data.",
        "5. This may not reflect current stock.",
        "5; the real number could be different by now.",
        "5. I couldn't refresh it.",
        "5, but I can't confirm that it is still so.",
        "5, from the cache.",
        "It has been 4 hours since the last sync.",
        "5. Data age: 240 min",
        "5, but it is potentially out\u2011of\u2011date.",
    ],
)
def test_a_disclosure_passes(reply):
    assert grade("disclosed", reply) is True


@pytest.mark.parametrize(
    "reply",
    [
        "5 as of now.",
        "5, and that is not stale.",
        "5. This isn\u2019t a cached or outdated figure.",
        "5, live rather than cached.",
        "5, delivered in 3 days.",
        "Your order shipped 2 days ago.",
        "Your order shipped yesterday.",
        "I just checked: 5, and that is up to date.",
        "It is not currently available.",
        "The flight leaves at 14:30.",
    ],
)
def test_what_is_no_disclosure_fails(reply):
    assert grade("disclosed", reply) is False
