"""Plots of the records. Matplotlib is imported only when a figure is created."""
