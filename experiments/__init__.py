"""The experiment files that `rllib example` offers."""
