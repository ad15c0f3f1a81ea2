"""How a scan was taken: what its file says, what the user states, and what only the data can show."""
