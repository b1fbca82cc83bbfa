"""Other plugins' saved pipelines in, and Hugging Face folders out."""
