"""Learning planes: who pays for a sample, and when."""
