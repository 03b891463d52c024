"""Rows that stay on the host, and reach a device a batch at a time."""
