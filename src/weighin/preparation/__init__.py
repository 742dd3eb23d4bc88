"""Conversion of user arguments to an `AnalysisContext`, including all input inference."""
