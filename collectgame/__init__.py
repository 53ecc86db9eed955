"""Batched multi-agent games and their PettingZoo forms. Nothing here imports torch or Ray."""
