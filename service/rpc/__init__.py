"""The gRPC services: control, outside simulators and actors, and serving."""
