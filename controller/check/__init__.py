"""`slotwise check`: watching a live cell, and telling what is wrong with its side."""
