"""The time to a good policy. Each contender is `python -m benchmarks.learning CONTENDER PROBLEM SEED ...`."""
