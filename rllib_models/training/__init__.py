"""The RLlib classes: modules, runners, learners and algorithms."""
