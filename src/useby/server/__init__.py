"""`useby serve`: signed evidence, an API and a dashboard over one store and its ledger."""
