"""What all sections share: running, timing, checking and reporting."""
