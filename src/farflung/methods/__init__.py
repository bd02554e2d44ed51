"""Outlier methods. They know nothing of which index ran, of files or of scikit-learn."""
