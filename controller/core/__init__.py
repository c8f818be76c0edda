"""The slot path: a report goes in and a decision comes out. No socket, clock, thread or file."""
