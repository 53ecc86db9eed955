"""Arrays and scores from a saved team. Nothing here imports Ray or draws."""
