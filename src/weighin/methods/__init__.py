"""The public function and the estimator of each method."""
