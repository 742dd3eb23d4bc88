"""The public result classes, which add plotting and saving to the records."""
