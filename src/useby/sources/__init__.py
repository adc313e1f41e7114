"""Ready-made tools that know when their data has changed: `files`, `sql` and `web`."""

from useby.sources.errors import Refused

__all__ = ["Refused"]
