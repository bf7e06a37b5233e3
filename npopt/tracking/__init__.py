"""Mirror the record into MLflow and Optuna's storage, and serve the MLflow UI."""
