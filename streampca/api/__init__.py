"""What users import: the estimator, Moments, update and drift."""
