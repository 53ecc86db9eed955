"""The object collection game."""
