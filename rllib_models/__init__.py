"""Teams of agents that train under RLlib and can be explained."""
