"""Annotating on Ray Data, and training on torch.distributed."""
