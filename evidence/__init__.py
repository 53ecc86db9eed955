"""Every published seed's scores, and the scripts that record them and fill in docs/results.md."""
