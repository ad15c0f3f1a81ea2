"""INSIDEnet (van Gogh et al., Medical Physics 49, 2022): as published, and nonexpansive by construction."""
