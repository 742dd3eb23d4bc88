"""Errors, notes, validation, seeding, threads and the method registry."""
