"""Reading and writing. LPS exists only in here."""
