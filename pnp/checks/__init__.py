"""Checks of a result against its data. They need no truth, and give findings."""
