"""Reading tables as batches of cells, and writing results. It knows nothing of roles or distances."""
