"""Running instances: built libraries, devices, tensors and plans."""
