"""The round loop, written once for all devices."""
