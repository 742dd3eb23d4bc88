"""The compiled back end for a traced `Network`."""
