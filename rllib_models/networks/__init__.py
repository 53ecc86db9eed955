"""Encoders, heads, channels and losses in plain torch. Nothing here imports Ray."""
