"""The loop over batches of rows, on threads or on Dask workers."""
