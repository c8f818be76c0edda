"""The plug-ins that ship with Slotwise."""
