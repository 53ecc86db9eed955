"""Figures, the HTML page and comparison tables."""
