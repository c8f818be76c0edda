"""Test doubles and fixtures that several test files share."""
