"""Results as people read them: in the terminal, as CSV, and as one HTML page."""
