"""Networks, their loss and calibration, and the saved model."""
