"""The Filter and Score protocols, and Kubernetes' own rules."""
