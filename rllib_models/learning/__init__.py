"""Replay, rollouts, each algorithm's update and the training loop, in plain torch. No Ray."""
