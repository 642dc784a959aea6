"""Users whom an OpenID Connect issuer vouches for."""
