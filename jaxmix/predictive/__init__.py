"""The distribution of y under each draw, and all that follows from it."""
