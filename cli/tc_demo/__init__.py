"""The linux-tc demo: real UDP through real kernel queues, in namespaces of its own."""
