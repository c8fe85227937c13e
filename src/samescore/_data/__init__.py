"""Datasets: what models are asked, and their predictions beside the targets, batch by batch."""
