"""The data of each result type, without any plotting or file output."""
