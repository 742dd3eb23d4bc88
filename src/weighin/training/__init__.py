"""Training of weighin's own networks, and cross-fitting of any estimator."""
