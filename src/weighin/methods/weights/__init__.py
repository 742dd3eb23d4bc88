"""Methods based on the connection weights of a network."""
