"""Giving columns their roles, and turning cells into numbers. It knows nothing of distances."""
