"""hotserve beside the real Triton and TorchServe: `python -m benchmarks.peers`."""
