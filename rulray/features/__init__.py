"""From raw readings to network inputs; training and scoring share this code."""
