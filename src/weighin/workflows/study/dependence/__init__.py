"""Detection of dependent rows: repeated measures, time series and spatial autocorrelation."""
