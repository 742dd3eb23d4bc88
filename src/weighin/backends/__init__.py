"""Back ends, which evaluate a bound model on perturbed rows."""
