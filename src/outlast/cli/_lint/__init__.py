"""`outlast lint`: finds what breaks replay by reading source, which it never imports."""
