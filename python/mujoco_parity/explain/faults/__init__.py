"""The known faults of the engines, as data, and the tests that name them."""
