"""Where outcomes change the engine's state. Nothing else writes to the ledger."""
