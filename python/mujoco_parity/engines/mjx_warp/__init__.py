"""MJX on its own copy of MJWarp."""
