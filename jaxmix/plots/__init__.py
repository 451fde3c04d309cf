"""Pictures, drawn from the arrays that they are handed."""
