"""What compiled code is made of: the compiler's settings, vectors, rows, and small routines that several share."""
