"""Tables larger than one machine, on Dask. Workers run the same index and the same methods as one machine does."""
