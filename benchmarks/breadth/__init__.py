"""Every method through every interface, and the latency targets of the service."""
