"""Distillation: any pipelines in, one shared encoder out. `job.py` has the steps in order."""
