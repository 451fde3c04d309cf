"""Preprocessing, priors, log posteriors, initial positions and relabelling, for batches."""
