"""Continual reinforcement learning with hidden tasks, on TorchRL."""
