"""Bands and scores: arrays in, arrays out."""
