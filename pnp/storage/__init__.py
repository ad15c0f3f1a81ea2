"""What settings and scans both need of a stored file: its version, its metadata, and errors that name it."""
