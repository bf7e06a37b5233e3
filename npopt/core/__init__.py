"""What every layer needs: errors, intervals, seeds and progress."""
