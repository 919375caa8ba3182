"""From watches to the engine."""
