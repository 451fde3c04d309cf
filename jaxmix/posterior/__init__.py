"""Posteriors as arrays with a leading data-set axis."""
