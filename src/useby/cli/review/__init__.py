"""Reads an application's contracts without calling its functions, for `useby contract` and `useby check`."""
