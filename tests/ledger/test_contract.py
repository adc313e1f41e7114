import pytest

from useby.ledger import open_ledger
from useby.testing.ledger_contract import LedgerContract


class TestSQLite(LedgerContract):
    @pytest.fixture(params=["memory://", "sqlite:///ledger"])
    def ledger(self, request):
        yield (ledger := open_ledger(request.param))
        ledger.close()
