"""A run's folder, on a disk or behind a URI. Nothing else knows its layout."""
