"""`slotwise recommend`: sizes for services from their history, replayed on days that the sizes had not seen."""
