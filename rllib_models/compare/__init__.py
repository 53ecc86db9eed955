"""Comparing runs: fresh scores, groups of seeds, rows and tables. `report` draws them."""
