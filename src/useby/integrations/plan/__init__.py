"""Drafts a contract from what tools say about themselves."""

from useby.integrations.plan.draft import Draft, draft
from useby.integrations.plan.rules import Described

__all__ = ["Described", "Draft", "draft"]
