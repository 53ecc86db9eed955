"""A run's folder, on a disk or behind a URI. Nothing else knows its layout, and nothing here
imports Ray.

`layout` names the files. `records` holds a run and its trials, `checkpoints` what they saved, and
`results` what they reported. `locate` says which checkpoint a folder stands for. `ranking` orders
a sweep, and `summaries` and `scores_file` keep what a comparison needs.
"""
