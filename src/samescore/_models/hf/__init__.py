"""The Hugging Face back end."""
