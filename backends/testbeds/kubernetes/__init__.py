"""The testbed `kubernetes`: pods that are resized in place. Start at testbed.py."""
