import subprocess
import sys

import pytest

from useby.stores import open_store
from useby.testing import StoreContract


class TestEveryStore(StoreContract):
    @pytest.fixture
    def store(self, store_url):
        self.url = store_url
        store = open_store(store_url)
        yield store
        store.close()

    def another_client(self, store):
        return store if self.url == "memory://" else open_store(self.url)


def test_useby_testing_needs_no_pytest():
    code = "import sys; sys.modules['pytest'] = None; from useby.testing import FakeClock, StoreContract"
    subprocess.run([sys.executable, "-c", code], check=True)
