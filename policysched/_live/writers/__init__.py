"""From the engine's decisions to API calls."""
