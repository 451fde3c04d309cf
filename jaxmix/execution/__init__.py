"""Runs the stages of `inference` over batches of data sets, on cores, GPUs and clusters."""
