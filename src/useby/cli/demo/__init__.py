"""A small shop's agent, and a day of its traffic."""

from useby.cli.demo.day import Outcome, run_day, yesterday

__all__ = ["Outcome", "run_day", "yesterday"]
