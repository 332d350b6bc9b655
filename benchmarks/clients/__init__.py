"""Popular libraries, unchanged, on their own engines and on the stand-ins."""
