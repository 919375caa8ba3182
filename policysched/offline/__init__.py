"""The engine with no API server: manifests in, reports out."""
