"""Says which engine is wrong, by tests that are neither engine."""
