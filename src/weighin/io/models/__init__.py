"""Load saved models, without executing code from a file unless the caller trusts it."""
