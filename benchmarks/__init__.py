"""Speed and memory, each as a ratio to a peer in the same run. `python -m benchmarks` runs them all."""
