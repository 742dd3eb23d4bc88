"""The functions that combine several methods: `explain`, `study` and `Selector`."""
