"""A network, an attack and a defense that plug into Pointproof."""
