"""The pure functions that workers run, and what they take and return."""
