"""Bins, rows and design matrices. Nothing here imports JAX."""
