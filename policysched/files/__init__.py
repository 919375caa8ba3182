"""Reading what users store: text, YAML, policy bundles and their schemas."""
