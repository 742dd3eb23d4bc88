"""Tables of model inputs, the features that their columns form, and per-row metadata."""
