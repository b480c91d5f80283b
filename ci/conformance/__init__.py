"""Upstream's own tests, run against our wheels."""
