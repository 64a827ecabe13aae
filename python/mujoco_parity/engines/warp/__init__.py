"""MJWarp."""
