"""The Python client. Start with `slotwise.controller.client.client.Client`."""
