"""From a YAML file to a checked Tune experiment."""
