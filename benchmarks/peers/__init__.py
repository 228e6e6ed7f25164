"""What the benchmarks compare against. Nothing here imports trl_crl."""
