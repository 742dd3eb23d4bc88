"""The contracts between methods and back ends."""
