"""The camera/target tracking game."""
