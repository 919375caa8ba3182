"""YAML and JSON, as values that remember their lines."""
