"""The parts of `Recorder`, which need PyTorch."""
