"""Sparkplug B. Importing this loads protobuf, so it waits until a site has a Sparkplug tag."""
