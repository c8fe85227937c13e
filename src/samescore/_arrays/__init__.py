"""NumPy, torch, JAX and the rest behind one small interface."""
