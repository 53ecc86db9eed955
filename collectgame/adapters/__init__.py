"""Between the batched interface and the forms in which other libraries hold a game."""
