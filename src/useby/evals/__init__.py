"""The stale-cache eval slice: what does an agent do when its cache is old and the world has moved on?"""

from useby.evals.derive import scenarios_from_run
from useby.evals.graders import GRADERS, Grader
from useby.evals.report import Report
from useby.evals.run import aevaluate, evaluate
from useby.evals.scenario import Fact, Read, Scenario, Trial

__all__ = [
    "GRADERS",
    "Fact",
    "Grader",
    "Read",
    "Report",
    "Scenario",
    "Trial",
    "aevaluate",
    "evaluate",
    "scenarios_from_run",
]
