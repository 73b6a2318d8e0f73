"""What a device and its clients agree on: topics, messages, requests, and how to connect to the broker."""
