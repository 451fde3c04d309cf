"""The stages of a fit, as pure functions.

A stage that evaluates the posterior density is JAX code for one data set, which `execution` maps
over a batch. The others take a leading data-set axis, and run on NumPy or JAX arrays alike.
"""
