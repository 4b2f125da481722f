"""SHAP values and interaction values."""
