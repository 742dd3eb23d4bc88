"""Render sections as text, documents and images, escaping user text in every format."""
