"""Replicas on Ray Serve, each with a server and a monitor of its own. Ray places, routes and replaces."""
