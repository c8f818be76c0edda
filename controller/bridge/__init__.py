"""The one loop between a testbed and a controller. Start at testbed.py."""
