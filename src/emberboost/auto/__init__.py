"""Models that need no tuning: derived features, a search over settings, and a blend, all in one Booster.

Every choice comes from the seed and from arithmetic in a fixed order, so the model is the same on every platform.
"""
