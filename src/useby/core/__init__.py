"""The engine. It imports no other part of useby."""
