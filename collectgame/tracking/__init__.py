"""The camera/target game, by the rules of MATE (Pan et al., NeurIPS 2022)."""
