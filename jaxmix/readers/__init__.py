"""Files and tables, as people save them, to bins and rows. Nothing here imports JAX."""
