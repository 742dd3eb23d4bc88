"""Adapters that give models of every framework one interface, and their binding to data."""
