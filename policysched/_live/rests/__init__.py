"""Rests the nodes whose kubelets refuse pods. Being empty, they would draw every retry."""
