"""A trained team at play: its actor, the one stepping loop, evaluation and export. No Ray."""
