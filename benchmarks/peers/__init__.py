"""General samplers, each given its best case. Nothing in this folder imports jaxmix."""
