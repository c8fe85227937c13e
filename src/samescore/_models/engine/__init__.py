"""The back end for inference servers that a worker starts, such as vLLM."""
