"""Read files and data frames as tables with typed columns."""
