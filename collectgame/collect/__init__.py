"""The object collection game of Motokawa and Sugawara (2023). `collect_v0` is the way in."""
