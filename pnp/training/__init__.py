"""Training the networks: synthetic objects, noise, pairs and the loop."""
