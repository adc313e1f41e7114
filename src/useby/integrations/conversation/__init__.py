"""`Conversation` for each agent framework, as one option."""
