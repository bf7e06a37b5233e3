"""The study's record under `mlruns/`. MLflow and Optuna's storage only mirror it."""
