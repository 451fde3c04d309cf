"""Fits, batches, and what is derived from them."""
