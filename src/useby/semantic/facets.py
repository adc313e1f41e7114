"""What a question wants to know about its topic: a cause, a cost, a remedy and so on.

Two questions on one topic look alike to an embedder, and mostly differ in this.
"""

import re
from functools import lru_cache

_FACETS = {
    "cause": r"why|caus\w+|reasons?|responsible|triggers?|related|linked|connection"
    r"|what (?:else )?(?:could|might) \w+ be|what is wrong"
    r"|from(?= \w+ing\b)|(?:get|catch)(?=(?: \w+){1,4} from)|gives?(?= (?:you|me) (?:an?|the) )",
    "remedy": r"treat(?:s|ed|ing|ments?)?|cur(?:e|es|ed|able)|remed(?:y|ies)|relie(?:f|ve)|rid|overcome|cope|ease"
    r"|deal(?:ing)?(?= with)|managed",
    "prevention": r"prevent\w*|avoid\w*|protect\w*",
    "duration": r"how long|duration",
    "time": r"^when|(?<=[.?,] )when|how old",
    "frequency": r"how often|interval|frequen\w+",
    "amount": r"how (?:much|many)|dos(?:e|es|age)|amount",
    "cost": r"costs?|costly|prices?|fees?|expensive",
    "safety": r"safe(?:ly)?|ok|okay|alright",
    "harm": r"danger\w*|harm\w*|hazard\w*|risk[sy]?|unhealthy|bad(?= (?:for|to|that|if))|damage",
    "leave": r"allowed|permitted|legal|lawful",
    "normality": r"normal|expected|typical",
    "worry": r"worr\w+|concern(?:ed)?|serious",
    "signs": r"symptoms?|signs?|how to (?:tell|know)",
    "meaning": r"means?|meaning|indicates?|define|definition",
    "effect": r"effects?|affects?|impacts?|consequences?|happens?",
    "difference": r"differences?|differs?|different from|compared?|comparison|distinguish",
    "need": r"needs?|needed|necessary|required?|requires|must|have to",
    "benefit": r"benefits?|beneficial|advantages?|pros",
    "importance": r"importan(?:t|ce)|significance",
    "chance": r"chances?|likely|odds|likelihood",
    "use": r"uses|used for|applications|purpose",
    "action": r"how to|what (?:can|should|do) (?:i|we|you) do|what can be done|what helps",
    "place": r"where",
    "person": r"^who|(?<=[.?,] )who",
}
# Two questions that each want another of these have different answers.
MAIN = frozenset(("cause", "action", "duration", "time", "frequency", "amount", "signs", "place", "person"))
_NAMES = list(_FACETS)
_ANY = re.compile(rf"\b(?=\w)(?:{'|'.join(f'(?:{pattern})()' for pattern in _FACETS.values())})\b")


@lru_cache(maxsize=4_096)
def facets_of(text: str) -> dict[str, str]:
    """The facet of each word or phrase that names one."""
    return {found[0]: _NAMES[(found.lastindex or 0) - 1] for found in _ANY.finditer(text.lower())}


def wants(facets: dict[str, str]) -> frozenset[str]:
    """To ask for a remedy is to ask what to do."""
    named = frozenset(facets.values())
    return named | {"action"} if named & {"remedy", "prevention"} else named
