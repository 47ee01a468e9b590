"""pyconv beside PyTorch. `python -m bench --help` lists the groups; docs/performance.md has the method."""
