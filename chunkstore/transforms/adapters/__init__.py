"""Handing samples to albumentations and torchvision."""
